"""A circuit breaker, which also tells the site when the store fails and recovers."""

from threading import Lock

from ..conf import Config, logger
from ..core.exceptions import StoreError
from ..signals import notify, store_failed, store_recovered

FAILURES_TO_OPEN = 3
PROBE_INTERVAL = 5000
# For this long after a failed write, we don't believe what the store's reads say.
_DISTRUST_READS = 60_000


class Health:
    def __init__(self, config: Config) -> None:
        self.failures = 0  # In a row.
        self.last_error: StoreError | None = None
        self.failed_at = 0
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
        self.last_error, self.failed_at = error, now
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
            logger.error("The fallback failed. %s", error, extra=self._fields("fallback_failed"))

    def _is_news(self, error: StoreError, now: int, opened: bool) -> bool:
        if self._announced:
            return bool(error.fix) and error.fix != self._announced.fix
        # With one node of a cluster down, calls fail and succeed by turns and would flood the log.
        return opened or abs(now - self._announced_at) >= PROBE_INTERVAL

    def _fields(self, event: str) -> dict[str, str]:
        return {"event": event, "store": self._store}
