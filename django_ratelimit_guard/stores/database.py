"""Counters in a Django database: SQLite, PostgreSQL, MySQL or MariaDB."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from django import db
from django.db.backends.base.base import BaseDatabaseWrapper as Connection
from django.db.models import QuerySet

from ..conf import Config
from ..core import algorithms
from ..core.bridge import blocking
from ..core.counters import EMPTY, Amendment, Check, Record, State, Verdict
from ..models import Counter
from ..transactions import alias_for, raise_if_transaction_lost
from .base import Query, Store
from .connections import Database
from .pruning import prune
from .rows import STATE, to_columns, to_record, to_state
from .scanning import Scan
from .sql_errors import explain
from .upsert import can_refund, can_upsert, refund, upsert, upsert_many

T = TypeVar("T")


class DatabaseStore(Store):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.alias = alias_for("Counter")
        self._database = Database(self.alias)

    @property
    def _rows(self) -> QuerySet[Counter]:
        return Counter.objects.using(self.alias)

    async def hit(self, checks: Sequence[Check], now: int, is_async: bool) -> list[Verdict]:
        return await blocking(is_async, self._database.run, self._hit, checks, now)

    def _hit(self, connection: Connection, checks: Sequence[Check], now: int) -> list[Verdict]:
        if can_upsert(connection, checks):
            if len(checks) == 1:
                with self._database.atomic(connection, one_statement=True):
                    if verdict := upsert(connection, checks[0], now):
                        return [verdict]
            elif verdicts := self._upsert_all_or_nothing(connection, checks, now):
                return [verdicts[check.key] for check in checks]
        with self._database.atomic(connection):
            states = self._lock(connection, [check.key for check in checks])
            decided, changes = algorithms.decide_all([states[c.key] for c in checks], checks, now)
            self._save(connection, states, changes)
        return decided

    def _upsert_all_or_nothing(
        self, connection: Connection, checks: Sequence[Check], now: int
    ) -> dict[str, Verdict]:
        """If a row is declined, this writes nothing and gives no verdicts."""
        with self._database.atomic(connection):
            verdicts = upsert_many(connection, checks, now)
            if len(verdicts) < len(checks):
                connection.set_rollback(True)
                return {}
            refused = [check for check in checks if verdicts[check.key].wait]
            if len(refused) == len(checks) or all(check.policy.shadow for check in refused):
                return verdicts
            connection.set_rollback(True)
        # The rollback has undone the charges of the other limits, and the tallies with them.
        one_statement = len(refused) == 1 or connection.vendor != "mysql"
        with self._database.atomic(connection, one_statement=one_statement):
            tallies = upsert_many(connection, refused, now, refuse=True)
        for key, tally in tallies.items():
            verdicts[key] = verdicts[key]._replace(newly_blocked=tally.newly_blocked)
        return verdicts

    def amend(self, amendments: Sequence[Amendment], now: int) -> None:
        if remaining := self._database.run(self._refund, amendments):
            self._database.run(self._amend_under_lock, remaining, now)

    def _refund(
        self, connection: Connection, amendments: Sequence[Amendment]
    ) -> Sequence[Amendment]:
        """Make the refunds that need no read, and return the amendments that remain."""
        if not (amendments and can_refund(connection, amendments)):
            return amendments
        with self._database.atomic(connection, one_statement=True):
            done = refund(connection, amendments)
        return [each for each in amendments if each.check.key not in done]

    def _amend_under_lock(
        self, connection: Connection, amendments: Sequence[Amendment], now: int
    ) -> None:
        with self._database.atomic(connection):
            states = self._lock(connection, [each.check.key for each in amendments])
            latest, changes = dict(states), []  # A counter may have several amendments.
            for each in amendments:
                if (state := latest[each.check.key]) is not EMPTY:
                    latest[each.check.key] = state = algorithms.amend(state, each, now)
                    changes.append((each.check, state))
            self._save(connection, states, changes)

    def _lock(self, connection: Connection, keys: Sequence[str]) -> dict[str, State]:
        """Lock rows in a fixed order. A missing one can't be locked, so it gets a placeholder."""
        self._write(connection, [Counter(key=key) for key in sorted(set(keys))], ["refused_before"])
        locking = self._rows.select_for_update().values_list("key", *STATE)
        if connection.vendor == "mysql":
            # Asked for several rows, MySQL may scan a small table and lock the rows of others.
            rows = [locking.get(key=key) for key in keys]
        else:
            rows = list(locking.filter(key__in=keys))
        return {key: to_state(*columns) for key, *columns in rows}

    def _save(
        self, connection: Connection, locked: dict[str, State], changes: list[tuple[Check, State]]
    ) -> None:
        """Write the changes, and delete the placeholders that got none."""
        changed = {check.key: to_columns(check, state) for check, state in changes}
        if changed:
            rows = [Counter(key=key, **columns) for key, columns in changed.items()]
            self._write(connection, rows, list(next(iter(changed.values()))))
        for key, state in locked.items():
            if state is EMPTY and key not in changed:
                self._rows.filter(key=key).delete()

    def _write(self, connection: Connection, rows: list[Counter], fields: list[str]) -> None:
        """Insert the rows, or update these fields of those that exist."""
        target = ["key"] if connection.features.supports_update_conflicts_with_target else None
        self._rows.bulk_create(
            rows, update_conflicts=True, update_fields=fields, unique_fields=target
        )

    def read(self, keys: Sequence[str]) -> list[State]:
        rows = self._rows.filter(key__in=keys).values_list("key", *STATE)
        found = {key: to_state(*columns) for key, *columns in self._fetch(rows)}
        return [found.get(key, EMPTY) for key in keys]

    def clear(self, keys: Sequence[str]) -> None:
        self._execute(self._rows.filter(key__in=keys).delete)

    def scan(self, query: Query, now: int) -> Iterator[list[Record]]:
        for rows in Scan(self._rows, self._fetch, self.prefix).batches(query, now):
            yield [to_record(*row) for row in rows if self.is_ours(row[0])]

    def count_expired(self, now: int) -> int:
        return self._execute(self._rows.filter(expires__lte=now).count)

    def prune(self, now: int, batch_size: int) -> Iterator[int]:
        try:
            yield from prune(self._rows, now, batch_size)
        except db.Error as error:
            raise_if_transaction_lost(error, self.alias)
            raise explain(error, self.alias) from error

    def _fetch(self, rows: Iterable[Any]) -> list[Any]:
        return self._execute(lambda: list(rows))

    def _execute(self, statement: Callable[[], T]) -> T:
        def work(connection: Connection) -> T:
            with self._database.atomic(connection, one_statement=True):
                return statement()

        return self._database.run(work)
