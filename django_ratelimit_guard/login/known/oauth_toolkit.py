"""django-oauth-toolkit: the password grant, and the secrets of its clients."""

import json
from base64 import b64decode
from collections import Counter
from dataclasses import dataclass
from itertools import product
from typing import Any
from urllib.parse import parse_qsl, unquote_plus, urlparse

from django.core.exceptions import DisallowedHost
from django.http import HttpRequest

from ...clients.bodies import read_field
from ...core.counters import Check
from ...core.decisions import UNLIMITED, Decision
from ...serving.limits import Limit
from ..guards import Login
from ..signin import SignIn
from ..table import Row
from ..verification import Verification, checks_by_name

# The errors that come before the password is checked, or after it was right.
_OTHER_ERRORS = "invalid_client", "invalid_request", "invalid_scope", "unauthorized_client"


def _is_password_grant(request: HttpRequest) -> bool:
    return read_field(request, "grant_type") == "password"


def _password_was_not_wrong(request: HttpRequest, response: Any) -> bool:
    return response.status_code == 200 or json.loads(response.content)["error"] in _OTHER_ERRORS


def _values(request: HttpRequest, name: str) -> set[str]:
    """Introspection reads the query string as well as the body."""
    # Unlike request.GET, oauthlib reads it as UTF-8 whatever the charset, and stops at a "#".
    query = dict(parse_qsl(urlparse(request.get_full_path()).query, keep_blank_values=True))
    return {read_field(request, name), query.get(name, "")} - {""}


def _has_allowed_host(request: HttpRequest) -> bool:
    try:
        return bool(request.get_host())
    except DisallowedHost:
        return False


def _credentials(request: HttpRequest) -> set[tuple[str, str]]:
    """Each client's id and secret that the view may try. An id that we can't read is empty."""
    found = set(product(_values(request, "client_id"), _values(request, "client_secret") or {""}))
    scheme, _, encoded = request.META.get("HTTP_AUTHORIZATION", "").partition(" ")
    if scheme.lower() != "basic":
        return found
    try:
        client, secret = map(unquote_plus, b64decode(encoded).decode().split(":", 1))
    except ValueError:
        client, secret = "", encoded
    # The view decodes the header as this parameter says, which gives an id many spellings.
    return found | {("", encoded) if _values(request, "encoding") else (client, secret)}


@dataclass(frozen=True, kw_only=True, eq=False)
class ClientSecret(Verification):
    """Charged only after a failure, because a server sends many right requests at once."""

    @property
    def limits(self) -> list[Limit]:
        return [limit for limit in super().limits if limit.name == "verify-account"]

    def describe_key(self, limit: Limit) -> str:
        return f"client,secret:{self.secret},ip"

    def checks(self, request: HttpRequest) -> list[Check]:
        guesses = Counter(client for client, secret in _credentials(request) if secret)
        return [
            check._replace(cost=number)
            for client, number in guesses.items()
            for check in checks_by_name(request, self.secret, client, per_address=True)
            if check.policy.name == "verify-account"
        ]

    def before(self, request: HttpRequest, signin: SignIn) -> Decision:
        checks = self.checks(request)
        # With a bad Host, introspection raises after a wrong secret, so we must charge first. We
        # also charge if the peek is refused, since only a refused charge is logged and audited.
        may_wait = _has_allowed_host(request) and signin.peek(checks).allowed
        return UNLIMITED if may_wait else signin.charge(checks)

    def after(self, request: HttpRequest, response: Any, signin: SignIn) -> None:
        # Where two clients are named, one's right secret would hide a guess at the other's.
        is_mixed = len({client for client, _ in _credentials(request)}) > 1
        if is_mixed or response.status_code in (401, 403):
            signin.charge(self.checks(request))
        elif not _has_allowed_host(request):
            signin.refund(self.checks(request))


def rows() -> list[Row]:
    views = "oauth2_provider.views"
    secret = ClientSecret(secret="client-secret", methods=None)
    grant = Login(when=_is_password_grant, succeeded=_password_was_not_wrong)
    others = "RevokeTokenView", "IntrospectTokenView", "DeviceAuthorizationView"
    return [
        Row(f"{views}.TokenView", secret, grant),
        *(Row(f"{views}.{view}", secret) for view in others),
    ]


PACKAGES = {"oauth2_provider": rows}
