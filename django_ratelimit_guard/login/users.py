"""Who a request is signed in as, before its view has run."""

from contextlib import suppress
from copy import copy
from typing import Any

from django.http import HttpRequest

from ..clients.bodies import read_field
from ..core.callables import lineage
from ..urlconf.views import instance_of, is_api_view

_SESSION = "rest_framework.authentication.SessionAuthentication"
BASIC_AUTH = "rest_framework.authentication.BasicAuthentication"


def current_user(request: Any) -> Any:
    """The request's user. DRF sets it only inside the view, so there we ask its authenticators."""
    view = request.resolver_match and request.resolver_match.func
    if not (isinstance(request, HttpRequest) and is_api_view(view)):
        return getattr(request, "user", None)
    from rest_framework.exceptions import APIException

    read_field(request, "")  # This keeps the body for the view, or refuses one that is too large.
    instance = instance_of(view)
    instance.action_map = getattr(view, "actions", {})
    instance.setup(request)
    api_request = instance.initialize_request(copy(request))
    with suppress(APIException):
        for authenticator in api_request.authenticators:
            bases = lineage(type(authenticator))
            if _SESSION in bases:  # Its own CSRF check would consume an upload.
                if getattr(user := getattr(request, "user", None), "is_authenticated", False):
                    return user
            # Asking Basic auth would check its password a second time.
            elif BASIC_AUTH not in bases and (found := authenticator.authenticate(api_request)):
                return found[0]
    return None
