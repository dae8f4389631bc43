"""Checks of the challenge."""

from django.core.exceptions import ImproperlyConfigured

from ..conf import get_config
from ..login.challenge import get_provider
from ..login.guards import Login
from .coverage import Coverage
from .messages import Messages, from_error, message


def at_startup() -> Messages:
    if get_config().challenge:
        try:
            get_provider()
        except ImproperlyConfigured as error:
            yield from_error("E015", error)


def for_deployment(coverage: list[Coverage]) -> Messages:
    for each in coverage if get_config().challenge else ():
        if _is_open_by_default(each):
            yield message(
                "W021",
                f"The login at {each.route.pattern} is not challenged, so only LOGIN_LIMITS "
                "protects it from a botnet.",
                "If its clients can solve a challenge, guard it with guard_login(challenge=True). "
                "If they can't, say so with challenge=False.",
            )


def _is_open_by_default(coverage: Coverage) -> bool:
    """Whether this is a login that is not challenged, though the site has not said so."""
    is_known_login = "login" in coverage.purposes
    logins = [
        guard
        for source, guard in coverage.guards
        # A guard on a prefix also covers views that are no logins.
        if isinstance(guard, Login) and (is_known_login or not source.endswith("*"))
    ]
    if not logins:  # The guarded backend may be all that guards it. Otherwise W003 names it.
        return is_known_login and "login" not in coverage.unguarded
    return all(guard.challenge is None and not guard.is_form for guard in logins)
