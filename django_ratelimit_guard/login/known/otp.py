"""django-otp, whose login form takes the password and a code together."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name
from typing import Any

from django.apps import apps
from django.contrib.auth import get_user_model
from django.core.exceptions import NON_FIELD_ERRORS, ObjectDoesNotExist
from django.http import HttpRequest

from ...core.counters import Check
from .. import names
from ..guards import Login
from ..signin import signin_of
from ..table import Row
from ..verification import Verification, checks_by_name
from .django import form_shown

TOKEN, BACKUP_TOKEN = "otp-token", "backup-token"
_HAS_DEVICE = "django_otp.user_has_device"


def owes_a_code(user: Any) -> bool:
    if not apps.is_installed("django_otp") or getattr(user, "otp_device", None):
        return False
    return bool(resolve_name(_HAS_DEVICE)(user))


class _Code(Verification):
    def checks(self, request: HttpRequest) -> list[Check]:
        if signin_of(request).notes[self].user is not None:
            return super().checks(request)
        # A backend may know a name that the user model doesn't, such as an email.
        name = request.POST.get("username", "")
        return checks_by_name(request, self.secret, name, per_address=False, quiet=True)


def _posts(secret: str, request: HttpRequest) -> bool:
    """Whether the form will check a code of this kind. If asked to send one, it doesn't."""
    token, challenge, device = (
        request.POST.get(f"otp_{field}", "").strip() for field in ("token", "challenge", "device")
    )
    kind = BACKUP_TOKEN if device.startswith("otp_static.") else TOKEN
    asks_to_send = challenge and "\0" not in challenge  # The form drops a value with a NUL.
    return bool(token) and not asks_to_send and kind == secret


def _named_user(request: HttpRequest) -> Any:
    users: Any = get_user_model()._default_manager
    try:
        return users.get_by_natural_key(names.clean(request.POST.get("username", "")))
    except (ObjectDoesNotExist, ValueError):  # The field may take only numbers.
        return None


def _asks_for_password(request: Any) -> bool:
    """django-otp's own view asks only for the code of someone who is halfway in."""
    return bool(request.user.is_anonymous or request.user.is_verified())


def _user_of_either_form(request: HttpRequest) -> Any:
    return _named_user(request) if _asks_for_password(request) else request.user


def _password_was_right(request: HttpRequest, response: Any) -> bool:
    form = form_shown(response)
    return form is not None and form.get_user() is not None


def _code_was_not_checked(request: HttpRequest, response: Any) -> bool:
    form = form_shown(response)
    return form is not None and (
        form.get_user() is None or form.has_error(NON_FIELD_ERRORS, "device_required")
    )


def _codes(user: Callable[[Any], Any]) -> list[Verification]:
    code = partial(_Code, user=user, succeeded=_code_was_not_checked)
    return [code(secret=secret, when=partial(_posts, secret)) for secret in (TOKEN, BACKUP_TOKEN)]


def rows() -> list[Row]:
    login = Login(succeeded=_password_was_right, is_form=True)
    own_view = replace(login, when=_asks_for_password), *_codes(_user_of_either_form)
    with_form, form = (login, *_codes(_named_user)), "django_otp.forms.OTPAuthenticationFormMixin"
    return [
        Row("django_otp.views.LoginView", *own_view, needs=[_HAS_DEVICE]),
        Row("django.contrib.auth.views.LoginView", *with_form, form=form),
        Row("django.contrib.admin.AdminSite", *with_form, action="login", form=form),
    ]


PACKAGES = {"django_otp": rows}
