"""Changing hits after they were decided: refunds, resets, and costs that turned out higher."""

from functools import partial

from ..conf import logger
from ..core.bridge import run
from ..core.counters import Amendment, Check, variant
from ..core.shield import Shield
from ..stores.base import Store
from ..transactions import after_transaction
from .charges import Charge
from .clock import clock
from .deferred import DeferredHit
from .outages import Caller, Failover


class DirectLedger:
    def __init__(self, failover: Failover, shield: Shield[Store], fallback: Store | None) -> None:
        self._failover, self._shield, self._fallback = failover, shield, fallback

    def give_back(
        self, store: Store, refunds: list[Amendment], clear: list[str], caller: Caller | None
    ) -> None:
        self._failover.amend(store, refunds, clear, caller)
        self._shield.forget([*clear, *(refund.check.key for refund in refunds)])

    def charge_more(self, charge: Charge, checks: list[Check], caller: Caller | None) -> None:
        # While this waited for a transaction to end, the hit may have been refunded.
        held = {check.key for check, _ in charge.held}
        if not (checks := [check for check in checks if check.key in held]):
            return
        forced = [check._replace(policy=variant(check.policy, forced=True)) for check in checks]
        on_error = "fallback" if charge.store is self._fallback else None
        store, verdicts = run(self._failover.ask("hit", forced, clock(), caller, on_error, False))
        if store is None:
            logger.warning(
                "A settled cost was lost, as the store is failing.", extra={"event": "count_lost"}
            )
        else:
            charge.excess = Charge(self, store, list(zip(checks, verdicts, strict=True)), caller)
            self._shield.forget(check.key for check in checks)


class PostponingLedger:
    """Waits for the request's transaction, which would lock the row and might undo the change."""

    def __init__(self, ledger: DirectLedger, alias: str, hit: DeferredHit | None = None) -> None:
        self._ledger, self._alias, self._hit = ledger, alias, hit

    def give_back(
        self, store: Store, refunds: list[Amendment], clear: list[str], caller: Caller | None
    ) -> None:
        def change() -> None:
            made = self._hit.as_charged(refunds) if self._hit else refunds
            self._ledger.give_back(store, made, clear, caller)

        after_transaction(self._alias, change)

    def charge_more(self, charge: Charge, checks: list[Check], caller: Caller | None) -> None:
        after_transaction(self._alias, partial(self._ledger.charge_more, charge, checks, caller))
