"""Django REST framework's token view, and what the packages that build on it share."""

from collections.abc import Callable
from typing import Any

from django.http import HttpRequest

from ..guards import Login
from ..table import Row


def is_success(request: HttpRequest, response: Any) -> bool:
    return 200 <= getattr(response, "status_code", 0) < 300


def errors_of(response: Any) -> dict[str, Any]:
    """A serializer's errors by field. A site's exception handler may leave us none."""
    data = getattr(response, "data", None)
    return data if response.status_code == 400 and isinstance(data, dict) else {}


def unless_wrong(*other_fields: str) -> Callable[[HttpRequest, Any], bool]:
    """`succeeded` for a view where errors in only these other fields are free."""

    def succeeded(request: HttpRequest, response: Any) -> bool:
        errors = errors_of(response)
        # With 401 or 403, DRF has turned the request away before it could check the secret.
        is_unchecked = response.status_code in (401, 403)
        is_elsewhere = bool(errors) and errors.keys() <= set(other_fields)
        return is_success(request, response) or is_unchecked or is_elsewhere

    return succeeded


def rows() -> list[Row]:
    return [Row("rest_framework.authtoken.views.ObtainAuthToken", Login(succeeded=is_success))]


PACKAGES = {"rest_framework.authtoken": rows}
