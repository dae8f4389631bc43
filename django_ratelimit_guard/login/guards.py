"""What happens to a guarded login, in the order in which it happens.

1. serving/steps.py calls GuardRule.decide() before the view, which applies the view's guards.
2. The guard of a login, Login.before(), charges one try to LOGIN_LIMITS: to the name at this
   address, to the address and to the name. A known device has counters of its own instead.
   SignIn.charge() passes them to Engine.hit(), which charges all of them or none.
3. If a counter is full, the view never runs, so no password is checked. steps.py sends the refusal
   of serving/responses.py: 429 with Retry-After, and a page that links to the password reset.
4. Otherwise the view runs. The try stays charged unless Login.after() or on_logged_in() learns
   that the password was right.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from django.http import HttpRequest, HttpResponseBase

from ..clients.address import is_exempt
from ..clients.bodies import read_field
from ..conf import get_config
from ..core.decisions import UNLIMITED, Decision, strictness
from ..serving.limits import Limit
from ..serving.policies import Scope
from ..serving.rules import Rule
from ..serving.state import RequestState
from ..urlconf.views import inputs_of
from . import attempts, challenge, devices, table
from .backend import has_guarded_backend
from .mixins import mix_in
from .names import Owns, usual_fields
from .recovery import way_back
from .signin import (
    Guard,
    LoginAttempt,
    SignIn,
    is_being_served,
    now_serving,
    signin_of,
    trust_after,
)


class GuardRule(Rule):
    """Applies the guards of the request's view in turn. They are charged all or not at all."""

    purpose = "guard"

    def __init__(self, on_error: str | None = None) -> None:
        super().__init__((), on_error=on_error)
        self.may_block = True  # Recognising a known device takes a query.

    def decide(self, request: HttpRequest, state: RequestState, scope: Scope) -> Decision | None:
        signin, decisions = signin_of(request), []
        signin.rule = self
        now_serving(request)
        for guard in self.guards_for(request, signin):
            if guard.mixin and request.resolver_match and get_config().auto_guard:
                mix_in(request.resolver_match.func, guard.mixin)
            if reply := guard.own_reply(request):
                state.reply = reply
                return UNLIMITED
            if guard.methods is not None and request.method not in guard.methods:
                continue
            # An address in ALLOW is never counted, but its browser may still become known.
            if is_exempt(request) and guard.purpose != "device":
                decisions.append(UNLIMITED)
            elif guard.when is None or guard.when(request):
                signin.guards.append(guard)
                decisions.append(decision := guard.before(request, signin))
                state.record(decision)
                if not decision.allowed:
                    signin.cancel()
                    break
                state.on_response(partial(guard.after, request, signin=signin))
        if decisions:
            state.rules_met += (self,)
        return max(decisions, key=strictness, default=None)

    def guards_for(self, request: HttpRequest, signin: SignIn) -> Sequence[Guard]:
        """The site's own guard in declared.py, or those of AUTO_GUARD in automatic.py."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True, eq=False)
class Login(Guard):
    """Charges a try for each posted name before the view runs, and refunds a right password."""

    purpose = "login"

    fields: Sequence[str] = ("username",)  # The inputs that may hold the name.
    clean: Callable[[str, str], str] | None = None  # Given an input and its value, gives the name.
    owns: Owns | None = None
    is_form: bool = False  # It is an HTML form, so a browser is there to solve a challenge.
    challenge: bool | None = None

    def before(self, request: HttpRequest, signin: SignIn) -> Decision:
        signin.owns = self.owns or signin.owns
        tried = [attempts.new_attempt(signin, name) for name in self._posted_names(request)]
        signin.attempts += tried
        strangers = [attempt for attempt in tried if not attempt.from_known_device]
        # Of two guards on one view only the first challenges, since a solution may be single-use.
        if self.is_challenged and strangers and not signin.is_challenged:
            signin.is_challenged = True
            decision = _charge_with_challenge(request, signin, tried, strangers)
        else:
            decision = signin.charge([check for attempt in tried for check in attempt.checks])
        if decision._is_challenge:
            signin.state.reply = challenge.respond(request, decision)  # It replaces the 429.
        elif not decision.allowed:
            signin.way_back = way_back(request)  # The 429's page links to the reset.
        return decision

    def after(self, request: HttpRequest, response: Any, signin: SignIn) -> None:
        if self.succeeded is not None and self.succeeded(request, response):
            attempts.refund_success(signin)

    def own_reply(self, request: HttpRequest) -> HttpResponseBase | None:
        return challenge.serve(request) if self.is_challenged else None

    def _posted_names(self, request: HttpRequest) -> list[str]:
        """If no name is posted, this gives one empty name, which counts per address."""
        posted = [(field, value) for field in self.fields if (value := read_field(request, field))]
        names = [(self.clean and self.clean(field, value)) or value for field, value in posted]
        return list(dict.fromkeys(names)) or [""]

    @property
    def is_challenged(self) -> bool:
        is_wanted = self.is_form if self.challenge is None else self.challenge
        return is_wanted and bool(get_config().challenge)

    @property
    def limits(self) -> Sequence[Limit]:
        budgets = challenge.limits().values() if self.is_challenged else ()
        return [*attempts.login_limits().values(), *budgets]

    def describe_key(self, limit: Limit) -> str:
        return limit.key.identity.replace("field:username", "field:" + "|".join(self.fields))

    def fitted_to(self, view: Any) -> "Login":
        """A subclass often takes an email in place of a username, or takes either."""
        inputs = inputs_of(view, self.fields)
        if any(inputs.get(field) for field in self.fields):
            return self
        usual = [name for name in inputs if name in self.fields or name in usual_fields()]
        return replace(self, fields=usual or self.fields)


def _charge_with_challenge(
    request: HttpRequest, signin: SignIn, tried: list[LoginAttempt], strangers: list[LoginAttempt]
) -> Decision:
    """Charge the try together with its solution, or without one together with CHALLENGE_LIMITS.

    A right password refunds CHALLENGE_LIMITS, but never gives back a use of the solution.
    """
    checks = [check for attempt in tried for check in attempt.checks]
    if solution := challenge.solution_checks(request):
        decision = signin.charge(checks + solution)
        if not decision._is_challenge:
            return decision
    # The request has no solution, or one that is used up.
    budgets = challenge.budget_checks(request, [attempt.name for attempt in strangers])
    decision = signin.charge(checks + budgets)
    for attempt in strangers:
        attempt.checks += budgets
    return decision


def on_logged_in(request: HttpRequest | None, user: Any, **kwargs: Any) -> None:
    """Receives user_logged_in: refund the try, and make the browser a known device."""
    if request is None or not is_being_served(request) or not get_config().enabled:
        return
    signin = signin_of(request)
    is_guarded = any(guard.purpose in ("login", "verification") for guard in signin.guards)
    # The last step of a login may be a view with no guard, since it checks no password.
    if not (is_guarded or get_config().auto_guard or has_guarded_backend()):
        return
    attempts.refund_success(signin, user)
    for guard in signin.guards:
        guard.logged_in(user, signin)
    if hasattr(user, "get_session_auth_hash"):
        # django-otp calls login() after the password alone, and asks for the code later.
        earlier = devices.entry_of(request, user)
        owes_a_code = (earlier is None or earlier.owes_a_code) and table.owes_a_code(user)
        entry = devices.after_login(user, attempts.proved_name(signin), owes_a_code)
        trust_after(request, user, entry)
