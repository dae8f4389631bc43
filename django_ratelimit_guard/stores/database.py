"""Counters in a Django database: SQLite, PostgreSQL, MySQL or MariaDB."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any, TypeVar

from django import db
from django.db import connections, transaction
from django.db.models import F, Q, QuerySet

from ..conf import Config
from ..core import algorithms
from ..core.bridge import blocking
from ..core.counters import EMPTY, Amendment, Check, Record, State, Verdict
from ..core.exceptions import StoreError
from ..models import Counter
from ..transactions import alias_for
from .base import Query, Store
from .batches import delete_in_batches
from .rows import RECORD, STATE, to_columns, to_record, to_state
from .upsert import can_upsert, upsert

T = TypeVar("T")

_DEADLOCK_RETRIES = 5
_SCAN_BATCH = 2000
# Words in a driver's message that mean a wrong configuration.
_FIXES = {
    ("authentication failed", "access denied", "permission denied", "command denied"): (
        "Check USER and PASSWORD in DATABASES[{alias!r}], and that user's rights."
    ),
    ("no such table", "relation", "table '"): "Run 'manage.py migrate --database {alias}'.",
    ("incorrect string value",): "Convert our tables to the character set utf8mb4.",
    ("unknown database", "does not exist", "unable to open"): "Check DATABASES[{alias!r}].",
}


class DatabaseStore(Store):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.alias = alias_for("Counter")

    @property
    def _rows(self) -> QuerySet[Counter]:
        return Counter.objects.using(self.alias)

    async def hit(self, checks: Sequence[Check], now: int, is_async: bool) -> list[Verdict]:
        return await blocking(is_async, self._hit, checks, now)

    def _hit(self, checks: Sequence[Check], now: int) -> list[Verdict]:
        connection = connections[self.alias]
        if len(checks) == 1 and can_upsert(connection, checks[0]):
            if verdict := self._run(upsert, connection, checks[0], now, alone_on=connection):
                return [verdict]
        elif verdicts := self._upsert_all(connection, checks, now):
            return verdicts
        return self._run(self._decide_under_lock, checks, now)

    def _upsert_all(self, connection: Any, checks: Sequence[Check], now: int) -> list[Verdict]:
        """Empty unless all pass. The rows then have to be locked and read after all."""

        def work() -> list[Verdict]:
            verdicts = {}
            for check in sorted(checks):  # One order for everyone, or two rules could deadlock.
                if (verdict := upsert(connection, check, now)) is None or verdict.wait:
                    connection.set_rollback(True)
                    return []
                verdicts[check.key] = verdict
            return [verdicts[check.key] for check in checks]

        return self._run(work) if all(can_upsert(connection, check) for check in checks) else []

    def _decide_under_lock(self, checks: Sequence[Check], now: int) -> list[Verdict]:
        states = self._lock([check.key for check in checks])
        verdicts, changes = algorithms.decide_all([states[c.key] for c in checks], checks, now)
        self._save(states, changes)
        return verdicts

    def amend(self, amendments: Sequence[Amendment], now: int) -> None:
        def under_lock() -> None:
            states = self._lock([each.check.key for each in amendments])
            changes = [
                (each.check, algorithms.amend(state, each, now))
                for each in amendments
                if (state := states[each.check.key]) is not EMPTY
            ]
            self._save(states, changes)

        self._run(under_lock)

    def _lock(self, keys: Sequence[str]) -> dict[str, State]:
        """Lock rows in a fixed order. A missing one can't be locked, so it gets a placeholder."""
        named = connections[self.alias].features.supports_update_conflicts_with_target
        self._rows.bulk_create(
            [Counter(key=key) for key in sorted(keys)],
            update_conflicts=True,
            update_fields=["refused_before"],
            unique_fields=["key"] if named else None,
        )
        # One row per statement, or MySQL may scan a small table and lock the rows of others.
        locking = self._rows.select_for_update().values_list(*STATE)
        return {key: to_state(*locking.get(key=key)) for key in keys}

    def _save(self, locked: dict[str, State], changes: Sequence[tuple[Check, State]]) -> None:
        for check, state in changes:
            self._rows.filter(key=check.key).update(**to_columns(check, state))
            del locked[check.key]
        for key, state in locked.items():
            if state is EMPTY:
                self._rows.filter(key=key).delete()

    def read(self, keys: Sequence[str]) -> list[State]:
        rows = self._rows.filter(key__in=keys).values_list("key", *STATE)
        found = {row[0]: to_state(*row[1:]) for row in self._fetch(rows)}
        return [found.get(key, EMPTY) for key in keys]

    def clear(self, keys: Sequence[str]) -> None:
        self._run(self._rows.filter(key__in=keys).delete)

    def scan(self, query: Query, now: int) -> Iterator[list[Record]]:
        rows = self._rows.filter(expires__gt=now).order_by("key")
        if query.parts:
            rows = rows.filter(reduce(operator.or_, (Q(key__contains=p) for p in query.parts)))
        if query.title is not None:
            rows = rows.filter(name=query.title)
        if query.blocked:
            rows = rows.filter(used__gt=F("blocked_above"))
        columns, after = rows.values_list(*RECORD), ""
        while batch := self._fetch(columns.filter(key__gt=after)[:_SCAN_BATCH]):
            yield [to_record(*row) for row in batch if self.is_ours(row[0])]
            if len(batch) < _SCAN_BATCH:
                return
            after = batch[-1][0]

    def count_expired(self, now: int) -> int:
        return self._run(
            self._rows.filter(expires__lte=now).count, alone_on=connections[self.alias]
        )

    def prune(self, now: int, batch_size: int) -> Iterator[int]:
        try:
            yield from delete_in_batches(self._rows.filter(expires__lte=now), batch_size)
        except db.Error as error:
            raise self._explain(error) from error

    def _fetch(self, rows: Iterable[Any]) -> list[Any]:
        return self._run(list, rows, alone_on=connections[self.alias])

    def _run(self, work: Callable[..., T], *args: Any, alone_on: Any = None) -> T:
        """In a transaction of our own, or in a savepoint, so that an error spares the caller's.

        Work of one statement needs no transaction, and gives its connection as `alone_on`.
        """
        nested = (alone_on or connections[self.alias]).in_atomic_block
        retries = 0 if nested else _DEADLOCK_RETRIES
        while True:
            try:
                if alone_on and not nested:
                    return work(*args)
                with transaction.atomic(using=self.alias):
                    return work(*args)
            except db.Error as error:
                # InnoDB's gap locks deadlock in any order. The victim has written nothing.
                if not retries or not _mentions(str(error), ["deadlock"]):
                    raise self._explain(error) from error
                retries -= 1

    def _explain(self, error: db.Error) -> StoreError:
        connection = connections[self.alias]
        # Outside a request nobody else would reconnect. A sound connection is the caller's.
        if connection.connection and not connection.in_atomic_block:
            with suppress(db.Error):
                if not connection.is_usable():
                    connection.close()
        cause = str(error).partition("\n")[0]
        fix = next((fix for words, fix in _FIXES.items() if _mentions(cause, words)), "")
        return StoreError(
            f"The database {self.alias!r} failed: {cause}", fix.format(alias=self.alias)
        )


def _mentions(message: str, words: Sequence[str]) -> bool:
    return any(word in message.lower() for word in words)
