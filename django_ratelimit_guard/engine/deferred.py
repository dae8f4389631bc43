"""Deciding for a rule that can only run inside the request's transaction."""

from collections.abc import Callable, Sequence
from functools import partial

from ..conf import warn_once
from ..core import algorithms
from ..core.counters import Amendment, Check, Verdict, refusing
from ..stores.base import Store
from ..transactions import after_transaction


class DeferredHit:
    """Stands in for the database store: it decides from a plain read, and charges afterwards.

    That holds no lock while the view runs and survives a rollback, but a burst can outrun it.
    """

    def __init__(
        self, store: Store, alias: str, charge: Callable[[Sequence[Check], int], list[Verdict]]
    ) -> None:
        self._store, self._alias, self._charge = store, alias, charge
        self._ends: dict[str, int] | None = None  # Of the hits that the late charge has made.

    async def hit(self, checks: Sequence[Check], now: int, is_async: bool) -> list[Verdict]:
        warn_once(
            "A limit runs inside the request's transaction, so it is counted after that has ended, "
            "and a burst can exceed it. To make it exact, set RATELIMIT_GUARD['DATABASE'] to a "
            "second alias without ATOMIC_REQUESTS, or use Redis, or decorate the whole view."
        )
        states = self._store.read([check.key for check in checks])
        after_transaction(self._alias, partial(self._charge_and_note, checks, now))
        return algorithms.decide_all(states, checks, now)[0]

    def as_charged(self, refunds: list[Amendment]) -> list[Amendment]:
        """A refund names its hit by when it ends, which the plain read could only foretell."""
        if (ends := self._ends) is None:
            return refunds
        made = (refund for refund in refunds if refund.check.key in ends)
        return [refund._replace(refund_of=ends[refund.check.key]) for refund in made]

    def _charge_and_note(self, checks: Sequence[Check], now: int) -> None:
        outcomes = list(zip(checks, self._charge(checks, now), strict=False))
        is_refused = bool(refusing(outcomes))
        self._ends = {c.key: v.ends for c, v in outcomes if not (is_refused or v.wait)}
