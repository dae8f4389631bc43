"""AUTO_GUARD: the guards that the middleware puts on the views that we recognise."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Any

from django.http import HttpRequest

from ..conf import get_config
from ..serving.rulemap import get_rule_map, url_names_of
from ..serving.rules import Rule
from ..urlconf.routes import all_routes
from ..urlconf.views import decorator_rules
from . import challenge, devices, table
from .backend import has_guarded_backend
from .declared import DeclaredRule
from .guards import GuardRule
from .signin import Guard, SignIn
from .verification import KeepKnown, Verification


@table.per_site
def automatic_guards(view: Any) -> Sequence[Rule]:
    """This runs on the event loop for every request to a view, so it must not block."""
    config = get_config()
    if not config.enabled:
        return ()
    rules: list[Rule] = []
    if config.challenge and any(rule.purpose == "login" for _, rule in decorator_rules(view)):
        rules.append(challenge.ServeFiles())
    if table.is_known(view) and _site_guards_logins():
        rules.append(AutomaticRule(view))
    return rules


class AutomaticRule(GuardRule):
    def __init__(self, view: Any) -> None:
        super().__init__()
        self.view = view

    @cached_property
    def _decorated(self) -> set[str]:
        """The purposes that the site's decorators will guard, after the middleware has run."""
        own = [rule for _, rule in decorator_rules(self.view) if isinstance(rule, DeclaredRule)]
        return {guard.purpose for rule in own for guard in rule.guards_on(self.view)}

    def guards_for(self, request: HttpRequest, signin: SignIn) -> Sequence[Guard]:
        names = url_names_of(request)
        guards = guards_in_force(self.view, names, self._decorated | signin.purposes)
        signin.purposes.update(guard.purpose for guard in guards)
        return guards


def guards_in_force(view: Any, url_names: Iterable[str], replaced: Collection[str]) -> list[Guard]:
    """The guards that the middleware applies. The site has its own for the `replaced` purposes."""
    left = [guard for guard in table.guards_of(view) if guard.purpose not in replaced]
    if get_config().auto_guard and not name_turned_off(url_names):
        return left
    # We count nothing here, but the site's own login guard still needs browsers to stay known.
    keep_known = [
        KeepKnown(user=guard.user, methods=guard.methods, when=_has_cookie)
        for guard in left
        if isinstance(guard, Verification) and guard.secret == "password"
    ]
    return [*keep_known, *(guard for guard in left if guard.purpose == "device")]


def name_turned_off(url_names: Iterable[str]) -> str | None:
    """The first of these names whose entry in RULES is None."""
    entries = get_rule_map().names
    return next((name for name in url_names if name in entries and not entries[name].rule), None)


@table.per_site
def _site_guards_logins() -> bool:
    if get_config().auto_guard or has_guarded_backend():
        return True
    rules = [entry.rule for entry in get_rule_map().entries]
    rules += [rule for route in all_routes() for _, rule in decorator_rules(route.view)]
    return any(rule and rule.purpose == "login" for rule in rules)


def _has_cookie(request: HttpRequest) -> bool:
    return devices.COOKIE in request.COOKIES
