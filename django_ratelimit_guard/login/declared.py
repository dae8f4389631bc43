"""A guard that the site has put on a view or in RULES, and what the table adds to it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from django.http import HttpRequest

from ..serving.limits import Limit
from ..urlconf.views import decorator_rules
from . import table
from .guards import GuardRule
from .signin import Guard, SignIn


class DeclaredRule(GuardRule):
    """`said` has the options that the site gave, with None for each that it left out."""

    def __init__(self, default: Guard, on_error: str | None = None, **said: Any) -> None:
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
            for guard in (_cached_guards_on(self, view) if view else [self.guard])
            if guard.purpose == self.purpose or guard.purpose not in signin.purposes
        ]
        signin.purposes.update(guard.purpose for guard in guards)
        return guards

    def guards_on(self, view: Any) -> list[Guard]:
        """On a known view, the table fills in whatever the site has left unsaid."""
        known = table.guards_of(view)
        guards = [replace(each, **self.said) for each in known if self._completed_by(each)]
        if not guards:
            return [self.guard]
        # The table refunds a right password, so a code that the view also checks needs a guard.
        # So does a view's second kind of code, when the site has named only the first.
        has_own = any(rule.purpose == "verification" for _, rule in decorator_rules(view))
        if self.purpose == "verification" or not has_own:
            others = (guard for guard in known if not self._completed_by(guard))
            guards += [guard for guard in others if guard.purpose == "verification"]
        return guards

    def _completed_by(self, known: Guard) -> bool:
        """Whether this guard of the table's is for the same thing as the site's."""
        # guard_password_reset counts requests, whereas the table's reset guard counts mails.
        if known.purpose != self.purpose or self.purpose == "reset":
            return False
        return self.said.get("secret") in (None, getattr(known, "secret", None))


_cached_guards_on = table.per_site(DeclaredRule.guards_on)
