"""dj-rest-auth."""

from contextlib import suppress
from typing import Any

from django.core.exceptions import ObjectDoesNotExist
from django.core.signing import BadSignature
from django.http import HttpRequest
from django.utils.module_loading import import_string
from django.utils.translation import gettext

from ...clients.bodies import read_field
from ..guards import Login
from ..mails import count_mails
from ..resets import Reset
from ..table import Row
from ..verification import KeepKnown, Verification
from .allauth_guards import count_allauth_mails
from .drf import errors_of, gave_token, ignoring_errors_in, passed_or_throttled

_USER_OF_TOKEN = "dj_rest_auth.mfa.utils.verify_ephemeral_token"


# The serializer says this only after a right password. The error has no code of its own, so we
# compare its text, in the package's own translation.
_UNVERIFIED = "E-mail is not verified."


def _password_was_right(request: HttpRequest, response: Any) -> bool:
    is_unverified = [gettext(_UNVERIFIED)] in errors_of(response).values()
    return gave_token(request, response) or is_unverified


class _CountMails:
    request: HttpRequest

    def get_serializer(self, *args: Any, **kwargs: Any) -> Any:
        serializer = super().get_serializer(*args, **kwargs)  # type: ignore[misc]
        save = serializer.save

        def save_counted() -> None:
            form: Any = getattr(serializer, "reset_form", None)
            # The form is allauth's where that is installed, and otherwise Django's.
            count = count_allauth_mails if hasattr(form, "users") else count_mails
            count(form, self.request)
            save()

        serializer.save = save_counted
        return serializer


def _user_of_token(request: HttpRequest) -> Any:
    with suppress(BadSignature, ObjectDoesNotExist):
        return import_string(_USER_OF_TOKEN)(read_field(request, "ephemeral_token").strip())
    return None


def rows() -> list[Row]:
    views = "dj_rest_auth.views"
    login = Login(fields=["username", "email"], succeeded=_password_was_right)
    change = Verification(succeeded=ignoring_errors_in("new_password1", "new_password2"))
    options = import_string("dj_rest_auth.app_settings.api_settings")
    is_stock = options.PASSWORD_CHANGE_SERIALIZER.__module__ == "dj_rest_auth.serializers"
    if is_stock and not options.OLD_PASSWORD_FIELD_ENABLED:
        change = KeepKnown()
    return [
        Row(f"{views}.LoginView", login),
        Row(f"{views}.PasswordChangeView", change),
        Row(f"{views}.PasswordResetView", Reset(mixin=_CountMails)),
    ]


def social_rows() -> list[Row]:
    """These subclasses of LoginView check no password."""
    views = "SocialLoginView", "SocialConnectView"
    return [Row(f"dj_rest_auth.registration.views.{view}") for view in views]


def mfa_rows() -> list[Row]:
    views = "dj_rest_auth.mfa.views"
    second_step = Verification(secret="code", user=_user_of_token, succeeded=passed_or_throttled)
    return [
        Row(f"{views}.MFAVerifyView", second_step, needs=[_USER_OF_TOKEN]),
        Row(
            f"{views}.TOTPDeactivateView",
            Verification(secret="code", succeeded=ignoring_errors_in()),
        ),
    ]


PACKAGES = {
    "dj_rest_auth": rows,
    "dj_rest_auth.registration": social_rows,
    "dj_rest_auth.mfa": mfa_rows,
}
