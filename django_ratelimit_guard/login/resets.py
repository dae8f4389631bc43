"""RESET_LIMITS, and making the browser that finishes a reset a known device."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from django.db import router
from django.http import HttpRequest

from ..clients.bodies import read_field
from ..conf import get_config, per_settings
from ..core.decisions import UNLIMITED, Decision
from ..serving.limits import Limit
from . import devices
from .limits import GuardLimit
from .mails import mail_limits
from .signin import Guard, SignIn, trust_after


@per_settings
def reset_limits() -> dict[str, Limit]:
    keys = {"address": "ip", "email": "field:email"}
    return {
        role: GuardLimit(rate, keys[role], name=f"reset-{role}")
        for role, rate in get_config().reset_limits.items()
        if rate is not None
    }


@dataclass(frozen=True, kw_only=True, eq=False)
class Reset(Guard):
    """A request for a reset. With no `field` it counts addresses, and `mixin` counts the mails."""

    purpose = "reset"

    field: str | None = None
    is_form: bool = False  # The refusal of a login may link to it.

    @property
    def fields(self) -> Sequence[str]:
        return [self.field] if self.field else []

    @property
    def limits(self) -> Sequence[Limit]:
        own = [limit for role, limit in reset_limits().items() if self.field or role == "address"]
        return [*own, *mail_limits().values()] if self.mixin else own

    def describe_key(self, limit: Limit) -> str:
        return limit.key.identity.replace("field:email", f"field:{self.field}")

    def before(self, request: HttpRequest, signin: SignIn) -> Decision:
        limits, values = reset_limits(), {"address": ""}
        if self.field and "email" in limits:
            values["email"] = read_field(request, self.field)
        roles = [role for role in values if role in limits]
        claims = (limits[role].check_values([values[role]], request) for role in roles)
        return signin.charge([check for check in claims if check])


@dataclass(frozen=True, kw_only=True, eq=False)
class ResetFinish(Guard):
    """The view that sets the new password. It has no limit, since its link can't be guessed."""

    purpose = "device"

    methods: Collection[str] | None = ("GET", "POST")
    user: Callable[[Any], Any]  # Gives the user whose link it is, before the view runs.

    def before(self, request: HttpRequest, signin: SignIn) -> Decision:
        signin.notes[self] = self.user(request) if request.method == "POST" else None
        return UNLIMITED

    def after(self, request: HttpRequest, response: Any, signin: SignIn) -> None:
        if request.method == "GET":
            prepare_device(request, response)
        elif (old := signin.notes[self]) and self.succeeded and self.succeeded(request, response):
            # We read from the primary, because a replica may not have the new password yet.
            users = old._meta.base_manager.db_manager(router.db_for_write(type(old), instance=old))
            user = users.filter(pk=old.pk).first()
            if user and user.password != old.password:
                trust_after(request, user, devices.after_reset(user, old.password))


def prepare_device(request: HttpRequest, response: Any) -> None:
    """Set the cookie with the form for the new password already, in case of a double click.

    The second click may find the link used up, and the browser keeps only the answer to that one.
    """
    context = getattr(response, "context_data", None) or {}
    user = getattr(context.get("form"), "user", None)
    is_live = hasattr(user, "get_session_auth_hash") and context.get("validlink", True)
    if is_live and not devices.entry_of(request, user):
        devices.set_cookie(request, response, devices.before_reset(user))
