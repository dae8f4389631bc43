"""The login limits, and the attempts that a request makes against them.

An attempt is an ordinary charge of named limits. It is made before the password is checked, by the
guard or by a guarded backend, and refunded on proof of success.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, cast
from weakref import ref

from django.http import HttpRequest

from ..clients.address import is_exempt
from ..clients.bodies import read_field
from ..clients.keys import EXACT, USER, Reader, make_part, user_part
from ..conf import get_config, per_settings
from ..core.counters import Check
from ..core.decisions import UNLIMITED, Decision
from ..core.folding import fold
from ..engine.charges import Charge
from ..engine.engine import get_engine
from ..serving.limits import NO_SCOPE, GuardLimit, Limit, Scope
from ..serving.rules import Rule, Succeeded
from ..serving.state import RequestState, last_state, state_of
from . import devices

# These read a KnownDevice where other keys read a request.
_OWNER = Reader("user", USER, lambda known: user_part(known.user))
_DEVICE = Reader("device", EXACT, lambda known: make_part(EXACT, known.device))
_PASSWORD = Reader("password", EXACT, lambda known: (EXACT, known.generation, "known devices"))

_guarded_request: ContextVar[Callable[[], HttpRequest | None] | None] = ContextVar(
    "guarded_request", default=None
)


def guarded_request() -> HttpRequest | None:
    """The request that a guard is serving, for a view that passes none to authenticate()."""
    reference = _guarded_request.get()
    request = reference() if reference else None
    state = last_state(request)
    return request if state and not state.finished else None


@per_settings
def login_limits() -> dict[str, Limit]:
    rates = get_config().login_limits
    designs: dict[str, tuple[Any, Any, dict[str, Any]]] = {
        "pair": (rates["pair"], ("field:username", "ip"), {"lockout": rates["lockout"]}),
        "address": (rates["address"], "ip", {}),
        "account": (rates["account"], "field:username", {}),
        "device": (rates["pair"], (_OWNER, _DEVICE), {"clear_on_success": True}),
        "devices": (rates["account"], (_OWNER, _PASSWORD), {}),
    }
    limits: dict[str, Limit] = {}
    for role, (rate, key, options) in designs.items():
        if rate is not None:
            # Showing the other limits would tell a stranger how often other people have failed.
            traits = {"quiet": role not in ("pair", "device")}
            limits[role] = GuardLimit(rate, key, name=f"login-{role}", traits=traits, **options)
    return limits


@dataclass(eq=False)
class LoginAttempt:
    name: str
    checks: list[Check]
    from_known_device: bool = False
    decision: Decision = UNLIMITED
    is_advance: bool = False  # A guard has paid, and no call of authenticate() has used it yet.
    accepted: bool = False  # By a guarded backend.

    def pays_for(self, name: str) -> bool:
        # A known device's budget buys no guesses at a look-alike.
        spelling = devices.clean_name if self.from_known_device else fold
        return self.is_advance and spelling(name) == spelling(self.name)

    def refund_success(self) -> None:
        """Only the first call acts."""
        for charge in cast(Sequence[Charge], self.decision._charges):
            charge.refund_success(self.checks)


def attempts_of(state: RequestState) -> list[LoginAttempt]:
    """A request's attempts. Asking marks it as guarded, so that login() sets the cookie."""
    if state.logins is None:
        state.logins = []
    return cast(list[LoginAttempt], state.logins)


def _new_attempt(request: HttpRequest | None, name: str) -> LoginAttempt:
    limits = login_limits()
    known: Any = request and devices.recognise(request, name)
    if known:
        own = [limits[role] for role in ("device", "devices") if role in limits]
        checks = [check for limit in own if (check := limit.check(known, NO_SCOPE, 0))]
        return LoginAttempt(name, checks, from_known_device=True)
    values = {"account": [name]}
    if request is not None:  # An empty value stands for the request's address.
        values = {"pair": [name, ""], "address": [""], **values}
    roles = [role for role in values if role in limits]
    return LoginAttempt(name, [limits[role].check_values(values[role], request) for role in roles])


class LoginRule(Rule):
    """The guard, which pays for one attempt in advance."""

    purpose = "login"

    def __init__(self, field: str, succeeded: Succeeded | None, on_error: str | None) -> None:
        super().__init__((), methods="POST", succeeded=succeeded, on_error=on_error)
        self.field = field
        self.may_block = True  # A known device is checked against its user.

    @property
    def limits(self) -> Sequence[Limit]:
        return list(login_limits().values())

    def checks(self, request: HttpRequest, scope: Scope) -> list[Check]:
        attempts, name = attempts_of(state_of(request)), read_field(request, self.field)
        # A guard further out may have paid for this name already.
        advance = next((each for each in attempts if each.pays_for(name)), None)
        if advance is None:
            attempts.append(advance := _new_attempt(request, name))
            advance.is_advance = True
        return advance.checks

    def decide(self, request: HttpRequest, state: RequestState, scope: Scope) -> Decision | None:
        decision = super().decide(request, state, scope)
        if decision is not None and get_config().enabled:
            _guarded_request.set(ref(request))
            for attempt in attempts_of(state):
                if attempt.is_advance:
                    attempt.decision = decision.covering(state.charges)
        return decision


def charge_call(request: HttpRequest | None, state: RequestState, name: str) -> LoginAttempt:
    """Charge one call of authenticate(), unless a guard has paid for it."""
    attempts = attempts_of(state)
    if attempt := next((each for each in attempts if each.pays_for(name)), None):
        attempt.is_advance = False
        attempts.remove(attempt)
    elif is_exempt(request):
        attempt = LoginAttempt(name, [])
    else:
        attempt = _new_attempt(request, name)
        if attempt.checks:
            attempt.decision = get_engine().hit(attempt.checks, request, state)
            state.record(attempt.decision)
    attempts.append(attempt)
    return attempt


def accept(attempt: LoginAttempt, state: RequestState) -> None:
    """A guarded backend has accepted this attempt's password."""
    attempt.accepted = True
    for each in attempts_of(state):
        # A guard finds no name in the body when it comes another way, as in Basic auth.
        if each is attempt or each.pays_for(""):
            each.refund_success()


def on_logged_in(request: HttpRequest | None, user: Any, **kwargs: Any) -> None:
    """Receives user_logged_in: refund the attempt, and arrange for the device cookie."""
    state = last_state(request)
    if request is None or state is None or state.logins is None or state.finished:
        return
    attempts = attempts_of(state)
    # If no guarded backend accepted a password, something else accepted the last one.
    proved = next(
        (each for each in reversed(attempts) if each.accepted), attempts[-1] if attempts else None
    )
    for attempt in attempts:
        if attempt is proved or attempt.is_advance:
            attempt.refund_success()  # Under alogin() this receiver has a thread of its own.
    if hasattr(user, "get_session_auth_hash"):
        name = proved.name if proved else ""
        state.finishers += (partial(devices.trust, request, user=user, name=name),)
