"""guard_login, guard_verification and guard_password_reset."""

from collections.abc import Callable, Sequence
from typing import Any, overload

from django.core.exceptions import ImproperlyConfigured

from ..core.callables import require_sync
from ..decorators import Decorator, View, makes_rules
from ..serving.rules import Succeeded, When
from .declared import DeclaredRule
from .guards import Login
from .resets import Reset
from .signin import Guard
from .verification import Verification


class _Unsaid(str):
    """A parameter's default, which the table of known views may overrule."""


_USERNAME, _PASSWORD = _Unsaid("username"), _Unsaid("password")


@overload
def guard_login(
    field: str | Sequence[str] = "username",
    succeeded: Succeeded | None = None,
    on_error: str | None = None,
    *,
    when: When | None = None,
    challenge: bool | None = None,
) -> Decorator: ...
@overload
def guard_login(field: View, /) -> View: ...
@makes_rules
def guard_login(
    field: Any = _USERNAME,
    succeeded: Succeeded | None = None,
    on_error: str | None = None,
    *,
    when: When | None = None,
    challenge: bool | None = None,
) -> Any:
    """Count failed logins under LOGIN_LIMITS. `field` is the posted input with the name."""
    if callable(field):
        return guard_login(_USERNAME, succeeded, on_error, when=when, challenge=challenge)(field)
    if challenge is not None and not isinstance(challenge, bool):
        raise ImproperlyConfigured(f"challenge={challenge!r} must be True, False or None.")
    several = field if field and isinstance(field, list | tuple) else [field]
    fields = None if field is _USERNAME else tuple(map(_field_name, several))
    return _decorator(Login(), on_error, when, succeeded, fields=fields, challenge=challenge)


@overload
def guard_verification(
    secret: str = "password",
    user: Callable[[Any], object] | None = None,
    succeeded: Succeeded | None = None,
    when: When | None = None,
    on_error: str | None = None,
) -> Decorator: ...
@overload
def guard_verification(secret: View, /) -> View: ...
@makes_rules
def guard_verification(
    secret: Any = _PASSWORD,
    user: Callable[[Any], object] | None = None,
    succeeded: Succeeded | None = None,
    when: When | None = None,
    on_error: str | None = None,
) -> Any:
    """Count wrong answers for one secret of a user who is already known, under VERIFY_LIMITS."""
    if callable(secret):
        return guard_verification(_PASSWORD, user, succeeded, when, on_error)(secret)
    if not isinstance(secret, str) or not secret.strip():
        raise ImproperlyConfigured(f"secret={secret!r} must name the secret, such as 'code'.")
    if user is not None:
        require_sync("user", user)
    word = None if secret is _PASSWORD else secret.strip().lower()
    return _decorator(Verification(), on_error, when, succeeded, secret=word, user=user)


@overload
def guard_password_reset(field: str = "email", on_error: str | None = None) -> Decorator: ...
@overload
def guard_password_reset(field: View, /) -> View: ...
@makes_rules
def guard_password_reset(field: Any = "email", on_error: str | None = None) -> Any:
    """Count every POST under RESET_LIMITS. `field` is the posted input with the address."""
    if callable(field):
        return guard_password_reset("email", on_error)(field)
    return Decorator(DeclaredRule(Reset(field=_field_name(field)), on_error))


def _decorator(
    guard: Guard, on_error: str | None, when: When | None, succeeded: Succeeded | None, **said: Any
) -> Decorator:
    if when is not None:
        require_sync("when", when)
    if succeeded is not None:
        require_sync("succeeded", succeeded, "request, response")
    return Decorator(DeclaredRule(guard, on_error, when=when, succeeded=succeeded, **said))


def _field_name(field: object) -> str:
    if not isinstance(field, str) or not field.strip():
        raise ImproperlyConfigured(f"field={field!r} must be the name of a posted input.")
    return field.strip()
