"""Django's own views, and those of its admin."""

from typing import Any

from django.http import HttpRequest

from ..attempts import backend_accepted
from ..guards import Login
from ..mails import count_mails
from ..resets import Reset, ResetFinish
from ..table import Row
from ..verification import Verification, password_changed


def is_redirect(request: HttpRequest, response: Any) -> bool:
    return 300 <= getattr(response, "status_code", 0) < 400


def form_shown(response: Any) -> Any:
    """The form that the response shows again."""
    return (getattr(response, "context_data", None) or {}).get("form")


def _password_was_right(request: HttpRequest, response: Any) -> bool:
    """For the logins that don't end in login(), which needs no more proof."""
    form = form_shown(response)
    if getattr(form, "errors", None):
        # A site's own form may check a code as well, and then its errors have to count.
        return type(form).__module__.startswith("django.") and form.get_user() is not None
    is_past_form = getattr(request, "_ratelimit_form_valid", False)
    return backend_accepted(request) or (is_past_form and is_redirect(request, response))


class _NoteValidForm:
    """A subclass may lead from a valid form to a second step, in place of calling login()."""

    request: Any

    def form_valid(self, form: Any) -> Any:
        self.request._ratelimit_form_valid = True
        return super().form_valid(form)  # type: ignore[misc]


def _old_password_was_right(request: HttpRequest, response: Any) -> bool:
    form = form_shown(response)
    if form is not None and form.is_bound and "old_password" in form.fields:
        if form.has_error("old_password"):
            return bool(form.has_error("old_password", "required"))
        return not form.non_field_errors()  # A site's own form may check it in clean().
    return password_changed(request)


def is_signed_in(request: HttpRequest) -> bool:
    return request.user.is_authenticated


class _CountMails:
    request: HttpRequest

    def get_form(self, *args: Any, **kwargs: Any) -> Any:
        form = super().get_form(*args, **kwargs)  # type: ignore[misc]
        count_mails(form, self.request)
        return form


def _user_of_link(request: Any) -> Any:
    match = request.resolver_match
    return match.func.view_class(**match.func.view_initkwargs).get_user(match.kwargs["uidb64"])


PASSWORD_CHANGE = Verification(when=is_signed_in, succeeded=_old_password_was_right)
RESET = Reset(mixin=_CountMails, is_form=True)


def auth_rows() -> list[Row]:
    views = "django.contrib.auth.views"
    login = Login(succeeded=_password_was_right, is_form=True, mixin=_NoteValidForm)
    return [
        Row(f"{views}.LoginView", login),
        Row(f"{views}.PasswordChangeView", PASSWORD_CHANGE),
        Row(f"{views}.PasswordResetView", RESET),
        Row(
            f"{views}.PasswordResetConfirmView",
            ResetFinish(user=_user_of_link, succeeded=is_redirect),
        ),
        Row("django_ratelimit_guard.auth.TrustDeviceMixin"),
    ]


def admin_rows() -> list[Row]:
    site = "django.contrib.admin.AdminSite"
    return [
        Row(site, Login(succeeded=_password_was_right, is_form=True), action="login"),
        Row(site, PASSWORD_CHANGE, action="password_change"),
    ]


PACKAGES = {"django.contrib.auth.views": auth_rows, "django.contrib.admin.sites": admin_rows}
