"""Outages: whether the store is working, which store to ask, and what to say when none answers."""

from collections.abc import Sequence
from threading import Lock
from typing import Protocol

from ..conf import Config, logger
from ..core.bridge import blocking
from ..core.counters import Amendment, Check, Verdict
from ..core.decisions import Decision
from ..core.exceptions import StoreError
from ..signals import notify, store_failed, store_recovered
from ..stores.base import Store
from .clock import clock
from .deferred import DeferredHit

FAILURES_TO_OPEN = 3
PROBE_INTERVAL = 5000
# For this long after a failed write, we don't believe what the store's reads say.
_DISTRUST_READS = 60_000


class Caller(Protocol):
    """The state of the request that is asking. It never waits for a dead store twice."""

    store_failed: bool


class Health:
    """A circuit breaker, which also tells the site when the store fails and recovers."""

    def __init__(self, config: Config) -> None:
        self.failures = 0  # In a row.
        self.last_error: StoreError | None = None
        self._store = config.store
        self._lock = Lock()
        self._probed_at = self._write_failed_at = self._announced_at = 0
        self._announced: StoreError | None = None
        self._fallback_problem = ""

    @property
    def is_open(self) -> bool:
        return self.failures >= FAILURES_TO_OPEN

    def admits(self, now: int, writes: bool) -> bool:
        """Whether to call the store. While the breaker is open, one caller per interval does."""
        # Times are compared by distance, so that a clock that steps back can't keep it open.
        if not writes and abs(now - self._write_failed_at) < _DISTRUST_READS:
            return False  # A full or read-only store answers, but the hits are in the fallback.
        with self._lock:
            if not self.is_open:
                return True
            if abs(now - self._probed_at) < PROBE_INTERVAL:
                return False
            self._probed_at = now
            return True

    def failed(self, error: StoreError, now: int, writing: bool) -> None:
        with self._lock:
            self.failures += 1
            if opened := self.failures == FAILURES_TO_OPEN:
                self._probed_at = now
        self.last_error = error
        if writing:
            self._write_failed_at = now
        if self._is_news(error, now, opened):
            is_first, self._announced, self._announced_at = not self._announced, error, now
            log = logger.error if error.fix else logger.warning
            log("%s ON_ERROR applies.", error, extra=self._fields("store_failed"))
            if is_first:
                notify(store_failed, error=error)
        if opened:
            logger.error(
                "The circuit breaker is open: the store is tried every %d seconds. %s",
                *(PROBE_INTERVAL // 1000, error),
                extra=self._fields("breaker_opened"),
            )

    def succeeded(self) -> None:
        self.failures = self._write_failed_at = 0
        announced, self._announced = self._announced, None
        if announced:
            logger.warning(
                "The store answers again, and the circuit breaker is closed.",
                extra=self._fields("store_recovered"),
            )
            notify(store_recovered)

    def fallback_failed(self, error: StoreError) -> None:
        if str(error) != self._fallback_problem:
            self._fallback_problem = str(error)
            logger.error(
                "The fallback failed too. %s", error, extra=self._fields("fallback_failed")
            )

    def _is_news(self, error: StoreError, now: int, opened: bool) -> bool:
        if self._announced:
            return bool(error.fix) and error.fix != self._announced.fix
        # With one node of a cluster down, calls fail and succeed by turns and would flood the log.
        return opened or abs(now - self._announced_at) >= PROBE_INTERVAL

    def _fields(self, event: str) -> dict[str, str]:
        return {"event": event, "store": self._store}


class Failover:
    """Applies ON_ERROR to each call of the store."""

    def __init__(self, config: Config, store: Store, fallback: Store | None) -> None:
        self.health = Health(config)
        self._on_error, self._store, self._fallback = config.on_error, store, fallback

    async def ask(
        self,
        operation: str,
        checks: Sequence[Check],
        now: int,
        caller: Caller | None,
        on_error: str | None,
        is_async: bool,
        deferred: DeferredHit | None = None,
    ) -> tuple[Store | None, list[Verdict]]:
        """The verdicts of "hit" or "peek", and the store that gave them, if any did."""
        health, writes = self.health, operation == "hit" and deferred is None
        has_failed_caller = caller is not None and caller.store_failed
        if not has_failed_caller and (not health.failures or health.admits(now, writes)):
            try:
                verdicts = await getattr(deferred or self._store, operation)(checks, now, is_async)
            except StoreError as error:
                await blocking(is_async, self._failed, error, caller, writes)
            else:
                if health.failures:
                    await blocking(is_async, health.succeeded)
                return self._store, verdicts
        if (fallback := self._fallback) and (on_error or self._on_error) == "fallback":
            try:
                return fallback, await getattr(fallback, operation)(checks, now, is_async)
            except StoreError as error:
                health.fallback_failed(error)
        return None, []

    def without_store(self, checks: Sequence[Check], on_error: str | None) -> Decision:
        if (on_error or self._on_error) == "allow" or all(c.policy.shadow for c in checks):
            return Decision(True, degraded=True)
        wait = PROBE_INTERVAL // 1000
        return Decision(False, retry_after=wait, reset_after=wait, degraded=True)

    def amend(
        self, store: Store, amendments: list[Amendment], clear: Sequence[str], caller: Caller | None
    ) -> None:
        """Change counters in the store that took their hits. If it is failing, only log that."""
        is_fallback = store is self._fallback
        if is_fallback or not (self.health.is_open or (caller and caller.store_failed)):
            try:
                if amendments:
                    store.amend(amendments, clock())
                if clear:
                    store.clear(clear)
                return
            except StoreError as error:
                if not is_fallback:
                    self._failed(error, caller, True)
        logger.warning(
            "A refund, a reset or a tally of refusals was lost, as the store is failing.",
            extra={"event": "count_lost"},
        )

    def _failed(self, error: StoreError, caller: Caller | None, writing: bool) -> None:
        if caller:
            caller.store_failed = True
        self.health.failed(error, clock(), writing)
