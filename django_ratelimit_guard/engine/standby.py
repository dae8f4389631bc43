"""Running the fallback: filling it before an outage, asking it in one, and emptying it after.

The local file may fail too. That is logged here, and never raised to a request.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ..conf import Config
from ..core.bridge import blocking, run
from ..core.counters import Amendment, Check, Verdict
from ..core.exceptions import StoreError
from ..stores.base import Store
from ..stores.fallback import FallbackStore
from ..transactions import counter_alias, in_transaction
from .carrying import StillOwed, carry
from .clock import clock
from .copying import Copier
from .flushing import FlushTimer
from .health import Health

# A process that has met no failure looks this often for debts that other processes have left.
_LOOK_INTERVAL = 1000
_DEBTS_PER_RUN = 1000


class Standby:
    def __init__(self, config: Config, store: Store, health: Health, timer: FlushTimer) -> None:
        self.fallback = FallbackStore(config, self._stands_in)
        self._config, self._store, self._health, self._timer = config, store, health, timer
        self._copier, self._journal = Copier(self.fallback), self.fallback.journal
        self.remember = self._copier.remember  # Every request calls this, so it has no wrapper.
        self.debt_free_period = range(0)  # Within it, a request need not look for debts.
        self._carried_up_to = ""

    async def copy(self, checks: Sequence[Check], verdicts: list[Verdict], is_async: bool) -> None:
        """Write verdicts to the file: the urgent ones now, and the others within a second."""
        if urgent := self._copier.urgent(checks, verdicts):
            await blocking(is_async, self._copy_now, urgent)
        if len(urgent) < len(checks):
            self._timer.schedule(self._copy_queued)

    def hit(self, checks: Sequence[Check], now: int, in_doubt: bool) -> list[Verdict]:
        """The fallback's verdicts, or none if it fails too."""
        with self._logging_failure():
            self._take_over(checks)
            return self.fallback.count(checks, now, in_doubt)
        return []

    def peek(self, checks: Sequence[Check], now: int) -> list[Verdict]:
        with self._logging_failure():
            self._take_over(checks)
            return run(self.fallback.peek(checks, now, False))
        return []

    def amend(self, amendments: Sequence[Amendment]) -> bool:
        """Amend what the fallback counted, and tell whether that worked."""
        with self._logging_failure():
            self._take_over([each.check for each in amendments])
            self.fallback.amend(amendments, clock())
            return True
        return False

    def refunded(self, refunds: Sequence[Amendment], owed: bool) -> bool:
        """Follow refunds of the store's hits, and tell whether that worked."""
        with self._logging_failure():
            self._copier.refunded(refunds, owed)
            if owed:
                self._expect_debts()
            return True
        return False

    def reset(self, keys: Sequence[str], owed: bool, may_make_file: bool) -> bool:
        """Follow a reset or an unlock, and tell whether the file has it."""
        self._copier.forget(keys)
        with self._logging_failure():
            if may_make_file or self.fallback.is_in_use():
                self.fallback.copy_reset(keys, clock(), owed)
                if owed:
                    self._expect_debts()
                return True
        return False

    def pay_first(self, checks: Sequence[Check], now: int) -> StoreError | None:
        """Carry back what these counters owe, and the rest later. Returns the store's error."""
        with self._logging_failure():
            if self.fallback.is_in_use() and self._journal.debtors("", 1, now):
                self._expect_debts()
                # The caller's rollback would undo the payment, so the background thread makes it.
                if (alias := counter_alias()) and in_transaction(alias):
                    return None
                patience = min(self._config.timeout, 1)
                failures = (carry(self._store, self.fallback, c.key, patience) for c in checks)
                return next(filter(None, failures), None)
        self.debt_free_period = range(now - _LOOK_INTERVAL, now + _LOOK_INTERVAL)
        return None

    def note_recovery(self, now: int) -> None:
        with self._logging_failure():
            if self.fallback.is_in_use():
                self._journal.note_recovery(now)

    def has_seen_recovery(self) -> bool:
        """Whether another process has written to the store since it last failed this one."""
        with self._logging_failure():
            if self.fallback.is_in_use():
                return self._journal.recovered_at() > self._health.failed_at
        return False

    def _take_over(self, checks: Sequence[Check]) -> None:
        self._copier.write([check.key for check in checks])
        self._expect_debts()

    def _expect_debts(self) -> None:
        self.debt_free_period = range(0)
        self._timer.schedule(self._catch_up)

    def _catch_up(self) -> None:
        """Share all that this process remembers, and carry back a batch if the store is well."""
        with self._logging_failure():
            self._copier.write_all()
            if self._health.failures:
                return
            keys = self._journal.debtors(self._carried_up_to, _DEBTS_PER_RUN, clock())
            # We note the key before paying, so that the next run skips a debt that keeps failing.
            for key in keys:
                self._carried_up_to = key
                failure = carry(self._store, self.fallback, key, 0)
                if failure and not isinstance(failure, StillOwed):
                    self._health.failed(failure, clock(), writing=True)
                    return
            if self._carried_up_to:
                self._timer.schedule(self._catch_up)
            if len(keys) < _DEBTS_PER_RUN:
                self._carried_up_to = ""

    def _copy_now(self, keys: list[str]) -> None:
        with self._logging_failure():
            self._copier.write(keys)

    def _copy_queued(self) -> None:
        with self._logging_failure():
            self._copier.write_queued()

    def _stands_in(self) -> bool:
        """Whether the store can't be read. A listing then needs all that this process remembers."""
        try:
            # With this many keys, each node of a cluster is asked for some.
            self._store.read([f"{self._config.prefix}:probe:{number}" for number in range(100)])
        except StoreError:
            self._copier.write_all()
            return True
        return False

    @contextmanager
    def _logging_failure(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            self._health.fallback_failed(error)
