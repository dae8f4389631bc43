"""What django-allauth keeps between the steps of a sign-in, read before its view runs.

Much of this is private to allauth. A row names what it uses in `needs`, for the system check.
"""

from copy import copy
from pkgutil import resolve_name
from typing import Any, NamedTuple

from django.contrib.auth import SESSION_KEY, get_user_model
from django.http import HttpRequest

from ...urlconf.views import arguments_of

_FLOWS = "allauth.account.internal.flows"
_UNSTASH_LOGIN = "allauth.account.internal.stagekit.unstash_login"
_STAGES = "allauth.account.stages.LoginStageController"
_CODE_STAGE = "allauth.account.stages.LoginByCodeStage.key"
_PHONE_STAGE = "allauth.account.stages.PhoneVerificationStage.key"
_EMAIL_KEY = f"{_FLOWS}.email_verification_by_code.EMAIL_VERIFICATION_CODE_SESSION_KEY"
_PHONE_KEY = f"{_FLOWS}.phone_verification.PHONE_VERIFICATION_SESSION_KEY"
_RESET_KEY = f"{_FLOWS}.password_reset_by_code.PASSWORD_RESET_VERIFICATION_SESSION_KEY"
_AGAIN_KEY = f"{_FLOWS}.reauthenticate_by_code.REAUTHENTICATION_CODE_SESSION_KEY"
_TO_USER_ID = "allauth.account.internal.userkit.str_to_user_id"
_COMPARE = "allauth.core.internal.cryptokit.compare_user_code"
_NORMALIZE = "allauth.core.internal.cryptokit.normalize_user_code"

TOKEN_STRATEGY = "allauth.headless.app_settings.TOKEN_STRATEGY"
SECOND_FACTOR_NEEDS = [_UNSTASH_LOGIN, _NORMALIZE]


class SentCode(NamedTuple):
    """A code that went out by email or by text. `state` is allauth's record of it."""

    state: dict[str, Any]
    by_anyone: bool  # Asking for it took no password.

    @property
    def recipient(self) -> str:
        return str(self.state.get("email") or self.state.get("phone"))

    @property
    def identity(self) -> str:
        """A text that differs for each code sent, even if no account has that recipient."""
        parts = (self.state.get(name) for name in ("at", "resend_count", "change_count"))
        return " ".join([self.recipient, *map(str, parts)])

    @property
    def user(self) -> Any:
        user_id = self.state.get("user_id")
        return user_id and user_by_pk(resolve_name(_TO_USER_ID)(user_id))

    def is_right(self, guess: str) -> bool:
        return bool(resolve_name(_COMPARE)(actual=guess, expected=self.state.get("code", "")))


def normalize(code: str) -> str:
    return str(resolve_name(_NORMALIZE)(code))


def user_by_pk(pk: Any) -> Any:
    return get_user_model()._default_manager.filter(pk=pk).first()


def signed_in_user(request: HttpRequest) -> Any:
    if _is_from_app(request):
        return user_by_pk(_session(request).get(SESSION_KEY))
    return request.user if request.user.is_authenticated else None


def pending_user(request: HttpRequest) -> Any:
    login = _pending_login(request)
    return login and login.user


def login_code(request: HttpRequest) -> SentCode | None:
    state = _stage(request, _CODE_STAGE)
    return SentCode(state, state["initiated_by_user"]) if state else None


def email_code(request: HttpRequest) -> SentCode | None:
    state = _session(request).get(resolve_name(_EMAIL_KEY))
    return _verification_code(request, state)


def phone_code(request: HttpRequest) -> SentCode | None:
    state = _stage(request, _PHONE_STAGE) or _session(request).get(resolve_name(_PHONE_KEY))
    return _verification_code(request, state)


def reset_code(request: HttpRequest) -> SentCode | None:
    state = _session(request).get(resolve_name(_RESET_KEY))
    return SentCode(state, by_anyone=True) if state else None


def reauthentication_code(request: HttpRequest) -> SentCode | None:
    state = _session(request).get(resolve_name(_AGAIN_KEY))
    return SentCode(state, by_anyone=False) if state else None


_NEEDS = [_UNSTASH_LOGIN, _TO_USER_ID, _COMPARE]
# For each kind of code, the function that finds it and the names that this relies on.
CODES = {
    "login-code": (login_code, [*_NEEDS, _STAGES, _CODE_STAGE]),
    "email-code": (email_code, [*_NEEDS, _EMAIL_KEY]),
    "phone-code": (phone_code, [*_NEEDS, _STAGES, _PHONE_STAGE, _PHONE_KEY]),
    "reset-code": (reset_code, [*_NEEDS, _RESET_KEY]),
    "reauthentication-code": (reauthentication_code, [*_NEEDS, _AGAIN_KEY]),
}


def _verification_code(request: HttpRequest, state: dict[str, Any] | None) -> SentCode | None:
    """A sign-up counts alike whether or not its email is taken, so as not to reveal that."""
    is_signup = getattr(_pending_login(request), "signup", False)
    return SentCode(state, is_signup or "user_id" not in state) if state else None


def _stage(request: HttpRequest, key: str) -> Any:
    login = _pending_login(request)
    stage = login and resolve_name(_STAGES)(request, login).get_stage(resolve_name(key))
    return stage and stage.state


def _pending_login(request: HttpRequest) -> Any:
    as_the_view_sees_it = copy(request)
    as_the_view_sees_it.session = _session(request)
    return resolve_name(_UNSTASH_LOGIN)(as_the_view_sees_it, peek=True)


def _is_from_app(request: Any) -> bool:
    return bool(arguments_of(request.resolver_match.func).get("client") == "app")


def _session(request: HttpRequest) -> Any:
    """An app names its session in a header, which allauth reads only inside the view."""
    if not _is_from_app(request):
        return request.session
    strategy = resolve_name(TOKEN_STRATEGY)
    token = strategy.get_session_token(request)
    return (token and strategy.lookup_session(token)) or {}
