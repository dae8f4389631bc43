"""Django's own views, and those of its admin."""

from typing import Any

from django.http import HttpRequest

from ...urlconf.views import instance_of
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


# These are a login form's usual inputs. Any other may hold a code that the view found wrong.
_NO_CODE = {"username", "password", "csrfmiddlewaretoken", "next", "remember", "remember_me"}


def _password_was_right(request: HttpRequest, response: Any) -> bool:
    """A right password may not lead to login(), because of a second step or a barred account."""
    form = getattr(request, "_ratelimit_form", None) or form_shown(response)
    if form is None or not form.is_bound:
        return backend_accepted(request)
    # We trust only Django's own clean(), since a site's may read a code off the password's end.
    if request.POST.keys() <= _NO_CODE and form.clean.__module__.startswith("django.contrib."):
        return form.get_user() is not None
    return not form.errors and (backend_accepted(request) or is_redirect(request, response))


class _KeepForm:
    """A subclass may answer with a redirect or JSON, and those don't hold the form."""

    request: Any

    def form_valid(self, form: Any) -> Any:
        self.request._ratelimit_form = form
        return super().form_valid(form)  # type: ignore[misc]

    def form_invalid(self, form: Any) -> Any:
        self.request._ratelimit_form = form
        return super().form_invalid(form)  # type: ignore[misc]


def _old_password_was_right(request: HttpRequest, response: Any) -> bool:
    form = form_shown(response)
    if form is not None and form.is_bound and "old_password" in form.fields:
        if form.has_error("old_password"):
            return bool(form.has_error("old_password", "required"))
        return not form.non_field_errors()  # A site's own form may check it in clean().
    return password_changed(request)


def _is_signed_in(request: HttpRequest) -> bool:
    return request.user.is_authenticated


class _CountMails:
    request: HttpRequest

    def get_form(self, *args: Any, **kwargs: Any) -> Any:
        form = super().get_form(*args, **kwargs)  # type: ignore[misc]
        count_mails(form, self.request)
        return form


def _user_of_link(request: Any) -> Any:
    match = request.resolver_match
    return instance_of(match.func).get_user(match.kwargs["uidb64"])


PASSWORD_CHANGE = Verification(when=_is_signed_in, succeeded=_old_password_was_right)
RESET = Reset(mixin=_CountMails, is_form=True)


def auth_rows() -> list[Row]:
    views = "django.contrib.auth.views"
    login = Login(succeeded=_password_was_right, is_form=True, mixin=_KeepForm)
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
