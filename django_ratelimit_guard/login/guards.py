"""The login guard, and the rule that applies guards of every kind to a request.

serving/steps.py calls GuardRule.decide(), which calls Login.before(). That charges LOGIN_LIMITS
through the engine, and steps.py answers a refusal with 429 before any password is checked.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from django.contrib.auth import get_user_model
from django.http import HttpRequest, HttpResponseBase

from ..clients.address import is_exempt
from ..clients.bodies import read_field
from ..conf import get_config
from ..core.decisions import UNLIMITED, Decision, strictness
from ..serving.limits import Limit, Scope
from ..serving.rules import Rule
from ..serving.state import RequestState
from ..urlconf.views import decorator_rules, inputs_if_without
from . import attempts, challenge, devices, table
from .backend import has_guarded_backend
from .names import Owns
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


@dataclass(frozen=True, kw_only=True, eq=False)
class Login(Guard):
    """Charges a try for each posted name before the view runs, and refunds a right password."""

    purpose = "login"

    fields: Sequence[str] = ("username",)
    clean: Callable[[str, str], str] | None = None  # From a field and its value to the name.
    owns: Owns | None = None
    is_form: bool = False  # It is an HTML form, which a browser posts.
    challenge: bool | None = None

    @property
    def limits(self) -> Sequence[Limit]:
        budgets = challenge.limits().values() if self.is_challenged else ()
        return [*attempts.login_limits().values(), *budgets]

    @property
    def is_challenged(self) -> bool:
        is_wanted = self.is_form if self.challenge is None else self.challenge
        return is_wanted and bool(get_config().challenge)

    def describe_key(self, limit: Limit) -> str:
        return limit.key.identity.replace("field:username", "field:" + "|".join(self.fields))

    def on(self, view: Any) -> "Login":
        """A subclass often takes an email where its base class takes a username."""
        inputs = inputs_if_without(self.fields, view)
        usual = "username", "email", "login", "phone", get_user_model().USERNAME_FIELD
        return replace(self, fields=[name for name in inputs if name in usual] or self.fields)

    def takes_after(self, known: Guard) -> bool:
        return isinstance(known, Login)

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
            signin.state.reply = challenge.respond(request, decision)
        elif not decision.allowed:
            signin.way_back = way_back(request)
        return decision

    def answer_get(self, request: HttpRequest) -> HttpResponseBase | None:
        return challenge.serve(request) if self.is_challenged else None

    def after(self, request: HttpRequest, response: Any, signin: SignIn) -> None:
        if self.succeeded is not None and self.succeeded(request, response):
            attempts.refund_success(signin)

    def _posted_names(self, request: HttpRequest) -> list[str]:
        """With no name at all, the try counts per address."""
        posted = [(field, value) for field in self.fields if (value := read_field(request, field))]
        names = [(self.clean and self.clean(field, value)) or value for field, value in posted]
        return list(dict.fromkeys(names)) or [""]


def _charge_with_challenge(
    request: HttpRequest, signin: SignIn, tried: list[LoginAttempt], strangers: list[LoginAttempt]
) -> Decision:
    """The challenge's counters go in the same call of the store, and get the same refund."""
    checks = [check for attempt in tried for check in attempt.checks]
    names = [attempt.name for attempt in strangers]
    decision = signin.charge(checks + (budgets := challenge.checks_for(request, names)))
    if decision._is_challenge and challenge.discard_spent_solution(request, decision):
        decision = signin.charge(checks + (budgets := challenge.checks_for(request, names)))
    for attempt in strangers:
        attempt.checks += budgets
    return decision


class GuardRule(Rule):
    """Applies the guards of the request's view in turn. They are charged all or not at all."""

    purpose = "guard"

    def __init__(self, on_error: str | None = None) -> None:
        super().__init__((), on_error=on_error)
        self.may_block = True  # A known device is checked against its user.

    def guards_for(self, request: HttpRequest, signin: SignIn) -> Sequence[Guard]:
        raise NotImplementedError

    def decide(self, request: HttpRequest, state: RequestState, scope: Scope) -> Decision | None:
        signin, decisions = signin_of(request), []
        signin.rule = self
        now_serving(request)
        for guard in self.guards_for(request, signin):
            if request.method == "GET" and (reply := guard.answer_get(request)):
                state.reply = reply
                return UNLIMITED
            if guard.methods is not None and request.method not in guard.methods:
                continue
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


class SiteGuardRule(GuardRule):
    """A guard that the site has put on a view or in RULES. `said` has the options that it gave."""

    def __init__(self, default: Guard, on_error: str | None, **said: Any) -> None:
        super().__init__(on_error)
        self.said = {name: value for name, value in said.items() if value is not None}
        self.guard = replace(default, **self.said)
        self.purpose = default.purpose

    @property
    def limits(self) -> Sequence[Limit]:
        return self.guard.limits

    def guards_for(self, request: HttpRequest, signin: SignIn) -> Sequence[Guard]:
        view = request.resolver_match and request.resolver_match.func
        guards = [
            guard
            for guard in (_guards_on(self, view) if view else [self.guard])
            if guard.purpose == self.purpose or guard.purpose not in signin.replaced
        ]
        signin.replaced.update(guard.purpose for guard in guards)
        return guards

    def guards_on(self, view: Any) -> list[Guard]:
        """On a known view, the table fills in whatever the site has left unsaid."""
        known = table.guards_of(view)
        guards = [replace(each, **self.said) for each in known if self.guard.takes_after(each)]
        if not guards:
            return [self.guard]
        # There a right password is refunded, so a code that the view also checks needs a guard.
        has_own = any(rule.purpose == "verification" for _, rule in decorator_rules(view))
        if self.purpose == "login" and not has_own:
            guards += [guard for guard in known if guard.purpose == "verification"]
        return guards


_guards_on = table.per_site(SiteGuardRule.guards_on)


def on_logged_in(request: HttpRequest | None, user: Any, **kwargs: Any) -> None:
    """Receives user_logged_in: refund the try, and make the browser a known device."""
    if request is None or not is_being_served(request) or not get_config().enabled:
        return
    signin = signin_of(request)
    is_guarded = any(guard.purpose in ("login", "verification") for guard in signin.guards)
    # The last step of a login may be a view of its own, which checks no password.
    if not (is_guarded or get_config().auto_guard or has_guarded_backend()):
        return
    attempts.refund_success(signin, user)
    for guard in signin.guards:
        guard.logged_in(user, signin)
    if hasattr(user, "get_session_auth_hash"):
        was = devices.entry_of(request, user)
        owes_a_code = (was is None or was.owes_a_code) and table.owes_a_code(user)
        entry = devices.after_login(user, attempts.proved_name(signin), owes_a_code)
        trust_after(request, user, entry)
