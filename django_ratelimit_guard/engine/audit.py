"""The audit log. Events gather in memory, so that an attack can't turn into as many writes."""

from collections import Counter, deque
from datetime import datetime, timedelta
from math import inf
from threading import Lock
from typing import Any

from django.apps import apps
from django.db import transaction
from django.db.models import F, QuerySet
from django.utils import timezone

from ..conf import Config, logger
from ..core.counters import Check
from ..transactions import alias_for

# A process writes this many "blocked" rows in a span, and only counts the others.
BLOCKS_PER_SPAN = 100
SPAN = 300_000
# Further refusals are added to their client's row this much later, for this many clients.
DELAY = 5000
CLIENTS_PER_WRITE = 50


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
        self.others: Counter[tuple[str, bool]] = Counter()  # By title and shadow.
        self._repeats: Counter[tuple[str, str, bool]] = Counter()  # By key as well.
        self._rows: deque[dict[str, Any]] = deque(maxlen=1000)
        self._span, self._blocks = 0, 0
        self._lock, self._writing = Lock(), Lock()

    def refused(self, check: Check, newly_blocked: bool, route: str, now: int) -> None:
        if self.level == "all":
            self.decided("blocked" if newly_blocked else "refused", check, route)
        elif self.level == "blocks":
            limit = check.policy.title, check.policy.shadow
            client = check.key, *limit
            with self._lock:
                self.due = min(self.due, now + DELAY)
                if newly_blocked and self._may_add_block(now):
                    self.decided("blocked", check, route)
                elif not newly_blocked and (
                    client in self._repeats or len(self._repeats) < CLIENTS_PER_WRITE
                ):
                    self._repeats[client] += 1
                else:
                    self.others[limit] += 1

    def decided(self, action: str, check: Check, route: str) -> None:
        key, label, _, policy = check
        self.add(action, key=key, label=label, name=policy.title, shadow=policy.shadow, route=route)

    def add(self, action: str, **columns: Any) -> None:
        if self.level != "off":
            self._rows.append({"action": action, "time": timezone.now(), **columns})
            self.due = 0

    def _may_add_block(self, now: int) -> bool:
        if now // SPAN != self._span:
            self._span, self._blocks = now // SPAN, 0
        self._blocks += 1
        return self._blocks <= BLOCKS_PER_SPAN

    @property
    def is_being_written(self) -> bool:
        return self._writing.locked()

    def write(self, patience: float = 0) -> None:
        """Write all that has gathered, unless another thread is still at it after `patience`.

        So a frozen database ties up one thread at most. A failure is logged, and goes no further.
        """
        if self._writing.acquire(timeout=patience):
            try:
                self._write()
            finally:
                self._writing.release()

    def _write(self) -> None:
        with self._lock:
            self.due = inf
            rows = [self._rows.popleft() for _ in range(len(self._rows))]
            repeats, self._repeats = self._repeats, Counter()
            others, self.others = self.others, Counter()
        if not (rows or repeats or others):
            return
        try:
            table = entries()
            _insert(table, rows)  # First, as the repeats may be those of a new row.
            # A count that went to an older row would be missing from the day's figures.
            blocks = table.filter(action="blocked", time__gte=this_hour() - timedelta(hours=23))
            for (key, title, shadow), count in repeats.items():
                if not _add_to_latest(blocks.filter(key=key), count):
                    others[title, shadow] += count
            for (title, shadow), count in others.items():
                summary = {"action": "others", "name": title, "shadow": shadow}
                if not _add_to_latest(table.filter(time__gte=this_hour(), **summary), count):
                    _insert(table, [{"time": timezone.now(), "count": count, **summary}])
        except Exception:
            logger.exception(
                "The audit log could not be written. If its table is missing, run 'manage.py "
                "migrate' or set RATELIMIT_GUARD['AUDIT'] to 'off'.",
                extra={"event": "audit_failed"},
            )


def this_hour() -> datetime:
    return timezone.now().replace(minute=0, second=0, microsecond=0)


def _insert(table: "QuerySet[Any]", rows: list[dict[str, Any]]) -> None:
    if rows:
        with transaction.atomic(using=table.db):  # An error must spare the caller's transaction.
            table.bulk_create(table.model(**row) for row in rows)


def _add_to_latest(rows: "QuerySet[Any]", count: int) -> bool:
    # Apart, because SQLite refuses a write at once in a transaction that began by reading.
    with transaction.atomic(using=rows.db):
        latest = rows.order_by("-id").values_list("id", flat=True).first()
    with transaction.atomic(using=rows.db):
        return latest is not None and bool(rows.filter(id=latest).update(count=F("count") + count))
