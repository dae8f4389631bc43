"""What one request has met, across the middleware and all the decorators on its view."""

from collections.abc import Callable
from typing import Any

from django.http import HttpRequest, HttpResponseBase

from ..clients.bodies import django_request
from ..core.counters import Policy
from ..core.decisions import UNLIMITED, Decision, strictness
from ..engine.charges import Charge

OnResponse = Callable[[Any], object]


class RequestState:
    """The middleware and each decorator enter it as a context manager, one inside the other."""

    # The defaults are on the class, because most requests change few of them.
    depth = 0  # How many of the middleware and the decorators the request is now inside.
    finished = False
    awaits_middleware = False  # The middleware has yet to apply RULES.
    passed_bans = False
    rules_met: tuple[object, ...] = ()

    decision = UNLIMITED  # The strictest so far.
    policies: tuple[Policy, ...] = ()  # Every limit that the headers may list.
    charges: tuple[Charge, ...] = ()
    holds_slots = False
    logins: Any = None  # The SignIn of login/signin.py, once a guard or a guarded backend has run.
    store_failed = False  # One request never waits for a dead store twice.

    refusal: Decision | None = None  # The response must be this refusal.
    reply: HttpResponseBase | None = None  # A rule has made the response itself.
    answered = False  # The response is ours, not the view's.
    raised = False  # The view raised, and Django has turned that into a response.

    # Each is called with the view's response, by the layer at that depth. They may block.
    response_readers: tuple[tuple[int, OnResponse], ...] = ()
    # Each is called with the final response, whatever it is. They must not block.
    finishers: tuple[OnResponse, ...] = ()

    def __enter__(self) -> "RequestState":
        self.depth += 1
        return self

    def __exit__(self, *exception: object) -> None:
        self.depth -= 1
        self.finished = not self.depth
        if self.finished and (self.response_readers or self.finishers):
            # The callbacks refer to the request, and the cycle would keep both from being freed.
            self.response_readers = self.finishers = ()

    def record(self, decision: Decision) -> None:
        self.policies += decision._policies
        if self.decision is UNLIMITED or strictness(decision) > strictness(self.decision):
            self.decision = decision

    def on_response(self, reader: OnResponse) -> None:
        """Have the current layer call this with the view's response, if the view gives one."""
        self.response_readers += ((self.depth, reader),)


def last_state(request: object) -> RequestState | None:
    """The state of a request that has met a rule or the middleware, even if it is finished."""
    state = getattr(request, "_ratelimit_state", None)
    return state if isinstance(state, RequestState) else None


def state_of(request: HttpRequest) -> RequestState:
    state = getattr(request, "_ratelimit_state", None)
    # Tests often pass one request object to a view many times, and mean many requests.
    if not isinstance(state, RequestState) or state.finished:
        state = RequestState()
        owner: Any = request if isinstance(request, HttpRequest) else django_request(request)
        owner._ratelimit_state = state
    return state


def get_decision(request: HttpRequest) -> Decision:
    """The strictest decision about this request so far. Its refund() covers every rule."""
    state = last_state(request)
    return state.decision.covering(state.charges) if state else UNLIMITED
