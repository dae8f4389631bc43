"""Django REST framework's token view, and what the packages that build on it share."""

from collections.abc import Callable
from typing import Any

from django.contrib.auth.signals import user_login_failed
from django.dispatch import receiver
from django.http import HttpRequest

from ..guards import Login
from ..signin import is_being_served, request_behind, signin_of
from ..table import Row

_TOKENS = {"token", "auth_token", "access", "refresh", "key", "ephemeral_token"}
# The codes of errors that tell nothing about a secret.
_HARMLESS = {"required", "blank", "password_mismatch", "username_mismatch"}


@receiver(user_login_failed)
def _note_failure(request: Any = None, **kwargs: Any) -> None:
    if is_being_served(request := request_behind(request)):
        signin_of(request).has_failed = True


def passed_or_throttled(request: HttpRequest, response: Any) -> bool:
    """A throttle refuses before the view checks anything, so its 429 is no wrong guess."""
    status = getattr(response, "status_code", 0)
    return 200 <= status < 300 or (status == 429 and getattr(response, "exception", False))


def gave_token(request: HttpRequest, response: Any) -> bool:
    """Some subclasses answer 200 to a wrong password, so after a failure we require a token."""
    data = getattr(response, "data", None)
    has_token = isinstance(data, dict) and any(data.get(name) for name in _TOKENS)
    is_clean = has_token or not signin_of(request).has_failed
    return is_clean and passed_or_throttled(request, response)


def errors_of(response: Any) -> dict[str, Any]:
    """A serializer's errors by field. A site's exception handler may leave us none."""
    data = getattr(response, "data", None)
    return data if response.status_code == 400 and isinstance(data, dict) else {}


def ignoring_errors_in(*other_fields: str) -> Callable[[HttpRequest, Any], bool]:
    """Make `succeeded` for a signed-in user's view. Errors in these fields are no wrong guess."""

    def succeeded(request: HttpRequest, response: Any) -> bool:
        is_signed_in = getattr(getattr(request, "user", None), "is_authenticated", False)
        if response.status_code in (401, 403) and not is_signed_in:
            return True  # DRF has turned the request away before the view could check anything.
        errors = errors_of(response)
        harmless = [field in other_fields or _is_harmless(errors[field]) for field in errors]
        return passed_or_throttled(request, response) or (bool(errors) and all(harmless))

    return succeeded


def _is_harmless(errors: object) -> bool:
    codes = {getattr(each, "code", None) for each in errors} if isinstance(errors, list) else None
    return bool(codes and codes <= _HARMLESS)


def rows() -> list[Row]:
    return [Row("rest_framework.authtoken.views.ObtainAuthToken", Login(succeeded=gave_token))]


PACKAGES = {"rest_framework.authtoken": rows}
