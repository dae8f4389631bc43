"""Deleting expired counters by each database's quickest way that never waits for a request."""

from collections.abc import Iterator
from itertools import islice

from django import db
from django.db import connections, transaction
from django.db.models import QuerySet

from ..models import Counter
from ..transactions import MYSQL_DEADLOCK, error_code
from .batches import delete_in_batches
from .connections import borrowed, read_committed
from .rows import with_unindexed_expiry

# MariaDB and MySQL each have their own number for a lock that NOWAIT could not get.
_LOCK_IS_TAKEN = {1205, 3572, MYSQL_DEADLOCK}


def prune(table: QuerySet[Counter], now: int, batch_size: int) -> Iterator[int]:
    """Yield the size of each batch. Each is its own short transaction."""
    expired, vendor = table.filter(expires__lte=now), connections[table.db].vendor
    if vendor == "postgresql":
        while deleted := _delete_by_location(table.db, now, batch_size):
            yield deleted
        return
    batches = delete_in_batches(expired, batch_size)
    # A request that prunes takes only the first batch, and must not wait for the counts below.
    yield from islice(batches, 1)
    if vendor == "mysql" and (left := expired.count()) > batch_size and left > table.count() / 4:
        yield from _sweep(table, now, batch_size)
    yield from batches


def _delete_by_location(alias: str, now: int, batch_size: int) -> int:
    """On PostgreSQL a row's ctid says where it lies, which spares a look-up by key."""
    connection, table = connections[alias], Counter._meta.db_table
    with borrowed(alias), read_committed(connection), connection.cursor() as cursor:
        cursor.execute(
            f"DELETE FROM {table} WHERE ctid = ANY(ARRAY(SELECT ctid FROM {table} "
            "WHERE expires <= %s ORDER BY expires LIMIT %s FOR UPDATE SKIP LOCKED))",
            [now, batch_size],
        )
        return int(cursor.rowcount)


def _sweep(table: QuerySet[Counter], now: int, batch_size: int) -> Iterator[int]:
    """InnoDB stores rows in the order of their keys, so a range is its cheapest batch.

    A range that holds a locked row is left for later.
    """
    expired, after = with_unindexed_expiry(table).filter(expiry__lte=now), ""
    while True:
        ahead = table.filter(key__gt=after).order_by("key").values_list("key", flat=True)
        # The DELETE also locks the row that follows its range, so that is locked in advance too.
        edge, deleted = slice(batch_size - 1, batch_size + 1), 0
        try:
            with transaction.atomic(table.db):
                if last := list(ahead.select_for_update(nowait=True)[edge]):
                    deleted, _ = expired.filter(key__gt=after, key__lte=last[0]).delete()
        except db.OperationalError as error:
            if error_code(error) not in _LOCK_IS_TAKEN:
                raise
            last = list(ahead[edge])
        if deleted:
            yield deleted
        if not last:
            return
        after = last[0]
