"""What all guards have in common, and what they share while they serve one request."""

from collections.abc import Callable, Collection, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, cast
from weakref import ref

from django.http import HttpRequest, HttpResponseBase

from ..clients.bodies import django_request
from ..core.counters import Check
from ..core.decisions import UNLIMITED, Decision
from ..engine.charges import Charge
from ..engine.engine import get_engine
from ..serving.limits import Limit
from ..serving.rules import Rule, Succeeded, When
from ..serving.state import RequestState, last_state, state_of
from ..urlconf.views import runs_before_view
from . import devices
from .names import Owns


@dataclass(frozen=True, kw_only=True, eq=False)
class Guard:
    """One thing that a view checks or sends, and how to count it. It keeps no state."""

    # "login", "verification" or "reset". A "device" guard counts nothing and only sets the cookie.
    purpose: ClassVar[str]

    methods: Collection[str] | None = ("POST",)  # None stands for all.
    when: When | None = None
    succeeded: Succeeded | None = None
    mixin: type | None = None  # AUTO_GUARD puts it in front of the view's class.

    @property
    def limits(self) -> Sequence[Limit]:
        """The limits that the system checks and `ratelimit_routes` see on this guard."""
        return ()

    def describe_key(self, limit: Limit) -> str:
        """The key of one of its limits, as it is read on this view."""
        return limit.key.identity

    def fitted_to(self, view: Any) -> "Guard":
        """Adapt a guard from the table to the site's own subclass of the view."""
        return self

    def before(self, request: HttpRequest, signin: "SignIn") -> Decision:
        """Charge the request, before the view runs."""
        raise NotImplementedError

    def own_reply(self, request: HttpRequest) -> HttpResponseBase | None:
        """The guard's own response, to a request of any method, in place of the view's."""
        return None

    def after(self, request: HttpRequest, response: Any, signin: "SignIn") -> None:
        """Called with the view's response, unless the view raised or was refused."""

    def logged_in(self, user: Any, signin: "SignIn") -> None:
        """Called when the view runs login()."""


@dataclass(eq=False)
class LoginAttempt:
    """One try at one name. It is charged before the password is checked, and refunded if right."""

    name: str  # As typed, or "" if the request has none.
    checks: list[Check]
    from_known_device: bool = False
    # The rest is only for a call of authenticate() that a guarded backend has seen.
    prepaid: list[Check] = field(default_factory=list)  # The checks that a guard had charged.
    decision: Decision = UNLIMITED  # The decision on the checks that were not prepaid.
    user: Any = None  # Whom the backend accepted.


class SignIn:
    """The guards and the attempts of one request."""

    def __init__(self, request: HttpRequest | None, state: RequestState) -> None:
        self.request, self.state = request, state
        self.rule = Rule(())  # The rule that is being applied, which has the outage policy.
        self.purposes: set[str] = set()  # The purposes that already have a guard.
        self.guards: list[Guard] = []  # The guards that have applied to this request.
        self.attempts: list[LoginAttempt] = []  # One for each name that a guard found posted.
        self.calls: list[LoginAttempt] = []  # One for each call of authenticate().
        self.verifying: Any = None  # The user whose password a verification guard has paid for.
        self.notes: dict[Guard, Any] = {}  # What a guard's before() leaves for its after().
        self.owns: Owns | None = None  # The login view's way to tell whose a name is.
        self.is_challenged = False  # A guard has applied the challenge.
        self.has_failed = False  # A call of authenticate() has failed, under any backend.
        self.way_back: dict[str, Any] = {}  # For the page that refuses a login.
        self._charges: tuple[Charge, ...] = ()

    def charge(self, checks: list[Check]) -> Decision:
        """Charge those of the counters that no other guard has charged for this request."""
        assert self.request is not None
        decision = self.rule.charge(self.request, self.state, checks)
        charges = cast(tuple[Charge, ...], decision._charges)
        self._charges += charges
        self.state.charges += charges
        return decision

    def peek(self, checks: list[Check]) -> Decision:
        return get_engine().peek(checks, self.state) if checks else UNLIMITED

    def refund(self, checks: Sequence[Check]) -> None:
        """After a success, refund the guards' hits on these counters. Each is refunded once."""
        for charge in self._charges:
            charge.refund_success(checks)

    def cancel(self) -> None:
        """Give all the guards' hits back, because the view won't run and so checks nothing."""
        for charge in self._charges:
            charge.refund()

    def refused_by(self, rule: Rule) -> None:
        """Another rule has refused, so give the guards' hits back if the view can't run.

        A rule on something that the view calls may refuse after the password has been checked.
        """
        if self._charges and runs_before_view(rule, self.request):
            self.cancel()


_serving: ContextVar[Callable[[], HttpRequest | None]] = ContextVar("serving")


def signin_of(request: HttpRequest | None) -> SignIn:
    state = RequestState() if request is None else state_of(request)
    if state.logins is None:
        state.logins = SignIn(request, state)
    signin: SignIn = state.logins
    return signin


def now_serving(request: HttpRequest) -> None:
    """Remember the request, for request_behind()."""
    _serving.set(ref(django_request(request)))


def request_behind(given: Any) -> HttpRequest | None:
    """The real request, where a view gives authenticate() none, or one of its own making."""
    served = _serving.get(lambda: None)()
    if not is_being_served(given) and is_being_served(served):
        return served
    return given if hasattr(given, "META") else None


def is_being_served(request: Any) -> bool:
    state = last_state(request)
    return state is not None and not state.finished


def trust_after(request: HttpRequest, user: Any, entry: devices.Entry | None = None) -> None:
    """Have this request's response make the browser a known device. The last call decides."""
    if is_being_served(request) and hasattr(user, "get_session_auth_hash"):
        new = entry or devices.after_login(user)
        state_of(request).finishers += (partial(devices.set_cookie, request, new=new),)
