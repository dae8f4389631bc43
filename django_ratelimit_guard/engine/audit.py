"""The audit log. Events gather in memory, so that an attack can't turn into as many writes."""

from collections import Counter, deque
from datetime import datetime, timedelta
from itertools import islice
from math import inf
from threading import Lock
from typing import Any

from django.apps import apps
from django.db import transaction
from django.db.models import F, Max, QuerySet
from django.utils import timezone

from ..conf import Config, logger
from ..core.counters import Check
from ..core.ranking import Ranking, Tally
from ..stores.connections import borrowed
from ..transactions import alias_for, raise_if_transaction_lost
from .attacks import Attacks
from .clock import clock

# In each span of time, a process writes a row for this many new blocks.
BLOCKS_PER_SPAN = 100
SPAN = 300_000
# All other refusals are written this much later, to the rows of this many clients at most.
DELAY = 5000
CLIENTS_PER_WRITE = 50
# A client that was left without a row gets one after this many refusals. Each such row raises the
# bar for the rest of the hour, so the heaviest get theirs while the number of rows stays small.
FIRST_BAR, BAR_GROWTH = 3, 1.1
_RANKING_SIZE = 200

LimitId = tuple[str, bool]  # Its title, and whether it is a shadow.
Client = tuple[str, LimitId]  # The key of its counter, and its limit.


def entries() -> "QuerySet[Any]":
    model = apps.get_model("django_ratelimit_guard", "AuditEntry")
    rows: QuerySet[Any] = model._default_manager.using(alias_for("AuditEntry"))
    return rows


def expired_entries(config: Config) -> "QuerySet[Any]":
    return entries().filter(time__lt=timezone.now() - timedelta(days=config.audit_days))


class Audit:
    def __init__(self, config: Config) -> None:
        self.level = config.audit
        self.due: float = inf  # When to call write().
        self._rows: deque[dict[str, Any]] = deque(maxlen=1000)
        self._span, self._blocks = 0, 0
        # The refusals that got no row of their own: in all, and those of the heaviest clients.
        self._totals: Counter[LimitId] = Counter()
        self._repeats: Ranking[Client] = Ranking(_RANKING_SIZE)
        self._ledger = _Ledger()
        self._attacks = Attacks(config)
        self._lock, self._writing = Lock(), Lock()

    def refused(self, check: Check, newly_blocked: bool, route: str, now: int) -> None:
        """Record that one counter refused a request."""
        if self.level == "all":
            self.decided("blocked" if newly_blocked else "refused", check, route)
        elif self.level == "blocks":
            with self._lock:
                self.due = min(self.due, now + DELAY)
                if newly_blocked and self._may_add_block(now):
                    self.decided("blocked", check, route)
                else:
                    limit = check.policy.title, check.policy.shadow
                    self._totals[limit] += 1
                    self._repeats.add_one((check.key, limit), check.label, route, now)

    def turned_away(self, address: str | None, refusing: tuple[Check, ...], now: int) -> None:
        """Record where a refused or challenged request came from, for the overview."""
        if self.level != "off":
            self._attacks.add(address, refusing, now)
            self.due = min(self.due, now + DELAY)

    def decided(self, action: str, check: Check, route: str) -> None:
        key, label, _, policy = check
        self.add(action, key=key, label=label, name=policy.title, shadow=policy.shadow, route=route)

    def add(self, action: str, **columns: Any) -> None:
        if self.level != "off":
            self._rows.append(_row(action, **columns))
            self.due = 0

    def _may_add_block(self, now: int) -> bool:
        if now // SPAN != self._span:
            self._span, self._blocks = now // SPAN, 0
        self._blocks += 1
        return self._blocks <= BLOCKS_PER_SPAN

    def write(self, patience: float = 0, *, in_request: bool = False) -> None:
        """Write all that has gathered, unless another thread is still at it after `patience`.

        So a frozen database ties up one thread at most. A failure is logged, and goes no further.
        """
        if self._writing.acquire(timeout=patience):
            try:
                with borrowed(alias_for("AuditEntry")):
                    self._write(in_request)
            finally:
                self._writing.release()

    def _write(self, in_request: bool) -> None:
        with self._lock:
            self.due = inf
            rows = [self._rows.popleft() for _ in range(len(self._rows))]
            repeats, self._repeats = self._repeats, Ranking(_RANKING_SIZE)
            totals, self._totals = self._totals, Counter()
        try:
            _insert(rows)  # These go first, since the repeats may belong to one of them.
            if totals:
                if self._ledger.hour != this_hour():
                    self._ledger = _Ledger()
                self._ledger.write(repeats, totals)
            # Rankings are slow to merge, and with AUDIT "all" every request comes here.
            now, rankings_due = clock(), self._attacks.since + DELAY
            if in_request and now < rankings_due:
                self.due = min(self.due, rankings_due)
            else:
                self._attacks.write(now)
        except Exception as error:
            self._ledger = _Ledger()  # It no longer knows what the table holds.
            raise_if_transaction_lost(error)
            logger.exception(
                "The audit log could not be written. If a table or a column is missing, run "
                "'manage.py migrate' or set RATELIMIT_GUARD['AUDIT'] to 'off'.",
                extra={"event": "audit_failed"},
            )


class _Ledger:
    """Shares out one hour's repeated refusals among their clients' rows and a row for the others.

    It remembers whose refusals went to the others, and takes them back when that client gets a row.
    """

    def __init__(self) -> None:
        self.hour = this_hour()
        self._unnamed: Ranking[Client] = Ranking(_RANKING_SIZE)
        self._bar: float = FIRST_BAR

    def write(self, repeats: Ranking[Client], totals: Counter[LimitId]) -> None:
        self._unnamed.merge(repeats)
        latest = self._latest_blocks()
        deserving = (
            (client, tally)
            for client, tally in self._unnamed.heaviest()
            if client[0] in latest or tally.count >= self._bar
        )
        for client, tally in islice(deserving, CLIENTS_PER_WRITE):
            key, limit = client
            if key in latest:
                _add_to_row(latest[key], tally.count)
            else:
                self._name(key, limit, tally)
            totals[limit] -= tally.count
            del self._unnamed.tallies[client]
        for limit, count in totals.items():
            if count:
                self._add_to_others(limit, count)

    def _latest_blocks(self) -> dict[str, int]:
        """The id of each client's latest row, among those that the overview still counts."""
        keys, since = [key for key, _ in self._unnamed.tallies], self.hour - timedelta(hours=23)
        blocks = entries().filter(action="blocked", key__in=keys, time__gte=since)
        with _savepoint():
            return dict(blocks.values_list("key").annotate(Max("id")))

    def _name(self, key: str, limit: LimitId, tally: Tally) -> None:
        columns = {"key": key, "label": tally.label, "route": tally.targets[0]}
        _insert([_row("blocked", name=limit[0], shadow=limit[1], count=tally.count, **columns)])
        self._bar *= BAR_GROWTH

    def _add_to_others(self, limit: LimitId, count: int) -> None:
        title, shadow = limit
        rows = entries().filter(action="others", name=title, shadow=shadow, time__gte=self.hour)
        with _savepoint():
            latest = rows.aggregate(id=Max("id"))["id"]
        if latest is None:
            _insert([_row("others", name=title, shadow=shadow, count=count)])
            return
        _add_to_row(latest, count)
        if count < 0:
            with _savepoint():
                rows.filter(count=0).delete()


def this_hour() -> datetime:
    return timezone.now().replace(minute=0, second=0, microsecond=0)


def _row(action: str, **columns: Any) -> dict[str, Any]:
    return {"action": action, "time": timezone.now(), **columns}


def _insert(rows: list[dict[str, Any]]) -> None:
    if rows:
        table = entries()
        with _savepoint():
            table.bulk_create(table.model(**row) for row in rows)


def _add_to_row(row_id: int, count: int) -> None:
    with _savepoint():
        entries().filter(id=row_id).update(count=F("count") + count)


def _savepoint() -> transaction.Atomic:
    """Lets the caller's transaction survive an error.

    Each statement gets its own, because SQLite refuses to wait for a write in a transaction that
    began by reading.
    """
    return transaction.atomic(using=alias_for("AuditEntry"))
