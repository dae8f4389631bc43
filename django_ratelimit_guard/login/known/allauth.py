"""django-allauth. Its forms and its headless API have the same steps, in views of their own."""

from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import Any

from django.http import HttpRequest

from ..guards import Login
from ..resets import Reset, ResetFinish
from ..table import Row
from ..verification import KeepKnown, Verification
from . import allauth_guards as guards
from . import allauth_state as state
from .allauth_guards import CHANGED, STEP_DONE, WAS_RESET, account_settings, sent_signal


def _has_input(request: HttpRequest, header: str = "") -> bool:
    """Older headless APIs check the body of any method but GET, even one that they then refuse."""
    if request.method == "GET":
        return header in request.headers
    return request.method == "POST" or bool(request.body)


def _posts_code(request: HttpRequest) -> bool:
    """A code's page also has buttons that resend it, or send it elsewhere."""
    return "code" in request.POST or "action" not in request.POST


def _shows_login_form(request: HttpRequest) -> bool:
    return not (request.user.is_authenticated and account_settings().AUTHENTICATED_LOGIN_REDIRECTS)


def _has_password(request: HttpRequest) -> bool:
    user = state.signed_in_user(request)
    return user is not None and bool(user.has_usable_password())


def _login(view: str, **options: Any) -> Row:
    was_right = guards.password_was_not_wrong
    login = Login(clean=guards.clean_name, owns=guards.owns, succeeded=was_right, **options)
    return Row(view, login, needs=[STEP_DONE, guards.ADAPTER])


def _password_again(view: str, **options: Any) -> Row:
    guard = Verification(
        user=state.signed_in_user, succeeded=partial(sent_signal, STEP_DONE), **options
    )
    return Row(view, guard, needs=[STEP_DONE])


def _password_change(view: str, field: str, **options: Any) -> Row:
    was_right = partial(guards.old_password_was_right, field)
    guard = Verification(user=state.signed_in_user, succeeded=was_right, **options)
    return Row(view, guard, needs=[CHANGED])


def _code(view: str, secret: str, **options: Any) -> list[Row]:
    """There is no row unless the site's settings make use of that kind of code."""
    settings = account_settings()
    find, needs = state.CODES[secret]
    is_used = {
        "login-code": settings.LOGIN_BY_CODE_ENABLED or settings.LOGIN_BY_CODE_REQUIRED,
        "email-code": settings.EMAIL_VERIFICATION_BY_CODE_ENABLED,
        "phone-code": "phone" in settings.SIGNUP_FIELDS,
        "reset-code": settings.PASSWORD_RESET_BY_CODE_ENABLED,
        "reauthentication-code": "code" in getattr(settings, "REAUTHENTICATION_METHODS", ()),
    }
    guard = guards.SentCodeGuard(secret=secret, find=find, **options)
    return [Row(view, guard, needs=needs)] if is_used[secret] else []


def _reset(view: str, mixin: type, is_form: bool = False) -> Row:
    # A code works only in the session that asked for it. If its mails were counted, a stranger
    # could use up the owner's.
    by_code = account_settings().PASSWORD_RESET_BY_CODE_ENABLED
    return Row(view, Reset(mixin=None if by_code else mixin, is_form=is_form))


def _reset_finish(view: str) -> Row:
    guard = ResetFinish(user=guards.user_of_reset, succeeded=partial(sent_signal, WAS_RESET))
    return Row(view, guard, needs=[WAS_RESET, guards.TO_USER_PK])


def _second_factor(view: str, user: Any, when: Any, **options: Any) -> Row:
    def checks(secret: str, request: HttpRequest) -> bool:
        return when(request) and guards.may_be_code_of_kind(secret, request)

    code = partial(Verification, user=user, succeeded=partial(sent_signal, STEP_DONE), **options)
    codes = [code(secret=each, when=partial(checks, each)) for each in ("totp", "recovery-code")]
    return Row(view, *codes, needs=[STEP_DONE, *state.SECOND_FACTOR_NEEDS])


def form_rows() -> list[Row]:
    views, code = "allauth.account.views", partial(_code, when=_posts_code)
    rows = [
        _password_again(f"{views}.ReauthenticateView", when=state.signed_in_user),
        _password_change(f"{views}.PasswordChangeView", "oldpassword", when=_has_password),
        Row(f"{views}.PasswordSetView", KeepKnown()),
        *code(f"{views}.ConfirmLoginCodeView", "login-code"),
        *code(f"{views}.ConfirmEmailVerificationCodeView", "email-code"),
        *code(f"{views}.email_verification_sent", "email-code"),
        *code(f"{views}.verify_phone", "phone-code"),
        *code(f"{views}.ConfirmPasswordResetCodeView", "reset-code"),
        *code(f"{views}.ConfirmReauthenticationCodeView", "reauthentication-code"),
        _reset(f"{views}.PasswordResetView", guards.CountFormMails, is_form=True),
        _reset_finish(f"{views}.PasswordResetFromKeyView"),
        _reset_finish(f"{views}.CompletePasswordResetView"),
    ]
    if "password1" not in account_settings().SIGNUP_FIELDS:
        return rows  # The login form only sends a code.
    login = _login(f"{views}.LoginView", fields=["login"], when=_shows_login_form, is_form=True)
    return [login, *rows]


def form_mfa_rows() -> list[Row]:
    views = "allauth.mfa.base.views"
    return [
        # With no code, the first of these checks a security key, which can't be guessed.
        _second_factor(f"{views}.AuthenticateView", state.pending_user, lambda r: "code" in r.POST),
        _second_factor(f"{views}.ReauthenticateView", state.signed_in_user, state.signed_in_user),
    ]


def api_rows() -> list[Row]:
    views = "allauth.headless.account.views"
    any_input: dict[str, Any] = {"methods": None, "when": _has_input}

    def key(view: str, secret: str, header: str) -> list[Row]:
        when = partial(_has_input, header=header)
        return _code(view, secret, methods=None, when=when, field="key", header=header)

    return [
        _login(f"{views}.LoginView", fields=["username", "email", "phone"], **any_input),
        _password_again(f"{views}.ReauthenticateView", **any_input),
        _password_change(
            f"{views}.ChangePasswordView",
            "current_password",
            methods=None,
            when=lambda request: _has_input(request) and _has_password(request),
        ),
        *_code(f"{views}.ConfirmLoginCodeView", "login-code", **any_input),
        *key(f"{views}.VerifyEmailView", "email-code", "X-Email-Verification-Key"),
        *_code(f"{views}.VerifyPhoneView", "phone-code", **any_input),
        *key(f"{views}.ResetPasswordView", "reset-code", "X-Password-Reset-Key"),
        *_code(f"{views}.ConfirmReauthenticationCodeView", "reauthentication-code", **any_input),
        _reset(f"{views}.RequestPasswordResetView", guards.CountApiMails),
        _reset_finish(f"{views}.ResetPasswordView"),
    ]


def api_mfa_rows() -> list[Row]:
    users = {"AuthenticateView": state.pending_user, "ReauthenticateView": state.signed_in_user}
    return [
        _second_factor(f"allauth.headless.mfa.views.{view}", user, _has_input, methods=None)
        for view, user in users.items()
    ]


def _load(rows: Callable[[], list[Row]], *needed_by_all: str) -> list[Row]:
    for path in needed_by_all:
        resolve_name(path)
    guards.listen()
    return rows()


PACKAGES = {
    "allauth.account": partial(_load, form_rows),
    "allauth.mfa": partial(_load, form_mfa_rows),
    "allauth.headless.account": partial(_load, api_rows, state.TOKEN_STRATEGY),
    "allauth.headless.mfa": partial(_load, api_mfa_rows, state.TOKEN_STRATEGY),
}
