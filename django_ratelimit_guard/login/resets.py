"""The password-reset limits."""

from collections.abc import Sequence

from django.http import HttpRequest

from ..clients.address import is_exempt
from ..clients.bodies import read_field
from ..clients.keys import MAILBOX, Reader
from ..conf import get_config, per_settings
from ..core.counters import Check
from ..engine.engine import get_engine
from ..serving.limits import GuardLimit, Limit, Scope
from ..serving.rules import Rule
from ..serving.state import last_state

# Not folded, or the holder of a look-alike address could spend this one's mails.
_RECIPIENT = Reader("recipient", MAILBOX, lambda request: None)


@per_settings
def reset_limits() -> dict[str, Limit]:
    rates = get_config().reset_limits
    designs = {
        "address": (rates["address"], "ip"),
        "email": (rates["email"], "field:email"),
        "mail": (rates["email"], _RECIPIENT),
    }
    return {
        role: GuardLimit(rate, key, name=f"reset-{role}")
        for role, (rate, key) in designs.items()
        if rate is not None
    }


class ResetRule(Rule):
    purpose = "reset"

    def __init__(self, field: str | None, on_error: str | None) -> None:
        """With no field it counts addresses only, and leaves mails to the guarded form."""
        super().__init__((), methods="POST", on_error=on_error)
        self.field = field
        self.may_block = True  # It reads the body.

    @property
    def limits(self) -> Sequence[Limit]:
        roles = ("address", "email" if self.field else "mail")
        return [limit for role, limit in reset_limits().items() if role in roles]

    def checks(self, request: HttpRequest, scope: Scope) -> list[Check]:
        limits, checks = reset_limits(), []
        if "address" in limits:
            checks.append(limits["address"].check_values([""], request))
        if "email" in limits and self.field:
            checks.append(limits["email"].check_values([read_field(request, self.field)], request))
        return checks


def may_send_mail(request: HttpRequest | None, recipient: str) -> bool:
    """Charge one reset mail. It isn't recorded on the request, as the response mustn't tell."""
    limit = reset_limits().get("mail")
    if limit is None or is_exempt(request):
        return True
    checks = [limit.check_values([recipient], None)]
    return get_engine().hit(checks, request, last_state(request)).allowed
