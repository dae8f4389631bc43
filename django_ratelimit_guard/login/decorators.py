"""guard_login and guard_password_reset."""

from typing import Any, overload

from django.core.exceptions import ImproperlyConfigured

from ..decorators import Decorator, View, makes_rules
from ..serving.rules import Succeeded
from .guards import LoginRule
from .resets import ResetRule


@overload
def guard_login(
    field: str = "username", succeeded: Succeeded | None = None, on_error: str | None = None
) -> Decorator: ...
@overload
def guard_login(field: View, /) -> View: ...
@makes_rules
def guard_login(
    field: Any = "username", succeeded: Succeeded | None = None, on_error: str | None = None
) -> Any:
    """Count failed logins under LOGIN_LIMITS. `field` is the posted input with the name."""
    if callable(field):
        return guard_login("username", succeeded, on_error)(field)
    return Decorator(LoginRule(_field_name(field), succeeded, on_error))


@overload
def guard_password_reset(field: str = "email", on_error: str | None = None) -> Decorator: ...
@overload
def guard_password_reset(field: View, /) -> View: ...
@makes_rules
def guard_password_reset(field: Any = "email", on_error: str | None = None) -> Any:
    """Count every POST under RESET_LIMITS. `field` is the posted input with the address."""
    if callable(field):
        return guard_password_reset("email", on_error)(field)
    return Decorator(ResetRule(_field_name(field), on_error))


def _field_name(field: object) -> str:
    if not isinstance(field, str) or not field.strip():
        raise ImproperlyConfigured(f"field={field!r} must be the name of a posted input.")
    return field.strip()
