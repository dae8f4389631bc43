"""How to tell a right secret from a wrong one on django-allauth's views, and to count its mails."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from django.contrib.auth.hashers import check_password
from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.http import HttpRequest

from ...clients.bodies import read_field
from ...core.counters import Check
from ...core.decisions import Decision
from ..mails import counted_mail
from ..signin import SignIn
from ..verification import Verification, checks_by_name
from . import allauth_state as state
from .django import form_shown

STEP_DONE = "allauth.account.signals.authentication_step_completed"
CHANGED = "allauth.account.signals.password_changed"
WAS_RESET = "allauth.account.signals.password_reset"
ADAPTER = "allauth.account.adapter.get_adapter"
TO_USER_PK = "allauth.account.utils.url_str_to_user_pk"


def account_settings() -> Any:
    return resolve_name("allauth.account.app_settings")


def listen() -> None:
    for signal in STEP_DONE, CHANGED, WAS_RESET:
        with suppress(ImportError, AttributeError):  # A row's `needs` reports one that has gone.
            resolve_name(signal).connect(_note_signal)


def sent_signal(signal: str, request: HttpRequest, response: Any) -> bool:
    """Whether the view has sent this signal."""
    return resolve_name(signal) in vars(request).get("_ratelimit_signals", ())


def _note_signal(signal: Any, request: Any = None, **kwargs: Any) -> None:
    if request is not None:
        vars(request).setdefault("_ratelimit_signals", set()).add(signal)


def clean_name(field: str, value: str) -> str:
    if field in ("login", "phone") and "phone" in account_settings().LOGIN_METHODS:
        phone_field = resolve_name(ADAPTER)().phone_form_field()
        with suppress(ValidationError):
            return str(phone_field.clean(re.sub("[ -]", "", value)))
    return value


def owns(user: Any, name: str) -> bool:
    """Whether this is a verified email or phone number that leads to this user alone."""
    holders = resolve_name("allauth.account.models.EmailAddress").objects.filter(email__iexact=name)
    if found := set(holders.values_list("user_id", "verified")):
        return found == {(user.pk, True)}
    adapter = resolve_name(ADAPTER)()
    return (
        "phone" in account_settings().LOGIN_METHODS
        and adapter.get_phone(user) == (name, True)
        and adapter.get_user_by_phone(name) == user
    )


def password_was_not_wrong(request: HttpRequest, response: Any) -> bool:
    """allauth's own throttles refuse before the password is checked, or after it was right."""
    throttled = "too_many_login_attempts"
    if (form := form_shown(response)) is not None:
        return bool(form.has_error(NON_FIELD_ERRORS, throttled))
    # The headless API answers 409 to the right password of someone who is signed in already.
    is_throttled = response.status_code == 400 and f'"code": "{throttled}"' in response.text
    if is_throttled or response.status_code in (409, 429):
        return True
    return sent_signal(STEP_DONE, request, response)


def old_password_was_right(field: str, request: HttpRequest, response: Any) -> bool:
    """allauth reports errors in several formats, so if the change failed we check it ourselves."""
    if sent_signal(CHANGED, request, response):
        return True
    user = state.signed_in_user(request)
    return check_password(read_field(request, field), user.password)


def may_be_code_of_kind(secret: str, request: HttpRequest) -> bool:
    """One input takes TOTP and recovery codes. A code that we can't read counts as both."""
    settings = resolve_name("allauth.mfa.app_settings")
    length = len(state.normalize(read_field(request, "code").strip()))
    is_recovery = length == settings.RECOVERY_CODE_DIGITS != settings.TOTP_DIGITS
    return not length or secret == ("recovery-code" if is_recovery else "totp")


@dataclass(frozen=True, kw_only=True, eq=False)
class SentCodeGuard(Verification):
    """For a code that allauth has sent by email or by text."""

    find: Callable[[HttpRequest], state.SentCode | None]
    field: str = "code"
    header: str = ""  # The headless API checks some codes on a GET too.

    def before(self, request: HttpRequest, signin: SignIn) -> Decision:
        # The view deletes its record of a right code, so we keep ours.
        vars(request)["_ratelimit_code"] = self.find(request)
        return super().before(request, signin)

    def user_of(self, request: HttpRequest) -> Any:
        sent = _sent_code(request)
        return sent.user if sent and not sent.by_anyone else None

    def checks(self, request: HttpRequest) -> list[Check]:
        if not ((sent := _sent_code(request)) and sent.by_anyone):
            return super().checks(request)
        # If this counted per user, a stranger's guesses would use up the owner's daily limit.
        return [
            *checks_by_name(request, self.secret, sent.recipient, per_address=True),
            *checks_by_name(request, self.secret, sent.identity, per_address=False),
        ]

    def after(self, request: HttpRequest, response: Any, signin: SignIn) -> None:
        is_get = request.method == "GET"
        guess = request.headers.get(self.header, "") if is_get else read_field(request, self.field)
        if (sent := _sent_code(request)) and sent.is_right(guess):
            signin.refund(signin.notes[self].checks)
        super().after(request, response, signin)


def _sent_code(request: HttpRequest) -> state.SentCode | None:
    return vars(request).get("_ratelimit_code")


def user_of_reset(request: Any) -> Any:
    if account_settings().PASSWORD_RESET_BY_CODE_ENABLED:
        return (sent := state.reset_code(request)) and sent.user
    uid = request.resolver_match.kwargs.get("uidb36") or read_field(request, "key").split("-")[0]
    with suppress(ValueError, OverflowError, ValidationError):
        return state.user_by_pk(resolve_name(TO_USER_PK)(uid.strip()))
    return None


class CountFormMails:
    request: HttpRequest

    def form_valid(self, form: Any) -> Any:
        count_allauth_mails(form, self.request)
        return super().form_valid(form)  # type: ignore[misc]


class CountApiMails:
    input: Any

    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        count_allauth_mails(self.input, request)
        return super().post(request, *args, **kwargs)  # type: ignore[misc]


def _as_delivered(email: str) -> str:
    """Django encodes the domain when it sends, and many spellings of it then come to one."""
    name, _, domain = email.rpartition("@")
    with suppress(UnicodeError):
        return f"{name}@{domain.encode('idna').decode()}"
    return email


def count_allauth_mails(form: Any, request: HttpRequest) -> None:
    """The form mails each of its `users`. With none, it mails that there is no such account."""
    save, users = form.save, list(form.users)

    def save_counted(*args: Any, **kwargs: Any) -> str:
        email: str = form.cleaned_data["email"]
        for user in users or [None]:
            form.users = [user] if user else []
            with counted_mail(request, _as_delivered(email), user) as may_send:
                if may_send:
                    save(*args, **kwargs)
        return email

    form.save = save_counted
