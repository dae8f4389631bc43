"""Deciding for a rule that can only run inside the request's transaction."""

from collections.abc import Callable, Sequence
from functools import partial

from ..conf import warn_once
from ..core import algorithms
from ..core.counters import Check, Verdict
from ..stores.base import Store
from ..transactions import after_transaction


class DeferredHit:
    """Stands in for the database store: it decides from a plain read, and charges afterwards.

    That holds no lock while the view runs and survives a rollback, but a burst can outrun it.
    """

    def __init__(
        self, store: Store, alias: str, charge: Callable[[Sequence[Check], int], object]
    ) -> None:
        self._store, self._alias, self._charge = store, alias, charge

    async def hit(self, checks: Sequence[Check], now: int, is_async: bool) -> list[Verdict]:
        warn_once(
            "A limit runs inside the request's transaction, so it is counted after that has ended, "
            "and a burst can exceed it. To make it exact, set RATELIMIT_GUARD['DATABASE'] to a "
            "second alias without ATOMIC_REQUESTS, or use Redis, or decorate the whole view."
        )
        states = self._store.read([check.key for check in checks])
        after_transaction(self._alias, partial(self._charge, checks, now))
        return algorithms.decide_all(states, checks, now)[0]
