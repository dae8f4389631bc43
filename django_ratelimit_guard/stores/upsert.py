"""A fixed window in one SQL statement, with no read before the write.

The statement is the twin of algorithms.decide_all for the ordinary case. It leaves a row alone
that has a packed state or lies in the future, and the row-locking path then decides.
"""

from collections.abc import Callable
from functools import lru_cache

from django.db.backends.base.base import BaseDatabaseWrapper

from ..core.algorithms import leaving_time
from ..core.choices import FIXED
from ..core.counters import Check, Policy, Verdict
from ..models import Counter
from .cursors import reused_cursor
from .rows import blocked_above, policy_text


def can_upsert(connection: BaseDatabaseWrapper, check: Check) -> bool:
    policy = check.policy
    return (
        policy.algorithm == FIXED
        and not (policy.lockouts or policy.forced)
        and 0 < check.cost <= policy.capacity
        and (connection.vendor == "mysql" or connection.features.can_return_columns_from_insert)
    )


def upsert(connection: BaseDatabaseWrapper, check: Check, now: int) -> Verdict | None:
    key, label, cost, policy = check
    ends, mysql = leaving_time(policy, now), connection.vendor == "mysql"
    with reused_cursor(connection) as cursor:
        cursor.execute(_statement(mysql, policy, cost, ends), (key, policy.title, label))
        row = _unpack_insert_id(cursor.lastrowid) if mysql else cursor.fetchone()
    if row is None:
        return None
    used, refused, refused_before = row
    if refused > refused_before:
        return Verdict(ends - now, used, ends, not refused_before)
    return Verdict(0, used, ends, False)


@lru_cache(maxsize=1024)
def _statement(mysql: bool, policy: Policy, cost: int, ends: int) -> str:
    """Only our own constants are written into the text. What a client sent is a parameter."""
    old = "" if mysql else "c."
    # Quoted, a number takes its column's type. Bare, PostgreSQL would plan a cast for each.
    literal: Callable[[int], str] = str if mysql else "'{}'".format
    zero, one, charge, end, most = map(literal, (0, 1, cost, ends, policy.capacity - cost))
    ordinary = f"{old}expires <= {end} AND {old}state IS NULL"
    stale, fits = f"{old}expires < {end}", f"{old}used <= {most}"
    same = {
        "policy": f"'{policy_text(policy)}'",
        "blocked_above": literal(blocked_above(policy)),
        "expires": end,
    }
    first = {"name": "%s", "label": "%s", "refused": zero, "refused_before": zero, **same}
    first["used"] = f"LAST_INSERT_ID({cost * 4}) DIV 4" if mysql else charge
    # MySQL assigns from left to right, so a column comes after all those that read it.
    changes = {
        "refused_before": f"{old}refused",
        "refused": f"CASE WHEN {stale} THEN {zero} WHEN {fits} THEN {old}refused "
        f"ELSE {old}refused + {one} END",
        "used": f"CASE WHEN {stale} THEN {charge} WHEN {fits} THEN {old}used + {charge} "
        f"ELSE {old}used END",
        "label": "VALUES(label)" if mysql else "excluded.label",
        **same,
    }
    table = Counter._meta.db_table
    row = f"{', '.join(first)}) VALUES (%s, {', '.join(first.values())})"
    if not mysql:
        assignments = ", ".join(f"{column} = {value}" for column, value in changes.items())
        return (
            f'INSERT INTO {table} AS c ("key", {row} ON CONFLICT ("key") DO UPDATE '
            f"SET {assignments} WHERE {ordinary} RETURNING used, refused, refused_before"
        )
    # MySQL has neither WHERE nor RETURNING here, but reports the argument of LAST_INSERT_ID.
    # That call rides on the last assignment, so it sees the new counts and changes nothing.
    assignments = ", ".join(f"{c} = IF({ordinary}, {value}, {c})" for c, value in changes.items())
    report = f"IF({ordinary}, used * 4 + (refused > refused_before) * 2 + (refused_before > 0), 0)"
    return (
        f"INSERT INTO {table} (`key`, {row} ON DUPLICATE KEY UPDATE {assignments} "
        f"+ 0 * LAST_INSERT_ID({report})"
    )


def _unpack_insert_id(report: int) -> tuple[int, int, int] | None:
    """The count, and two tallies that compare as the row's do."""
    before = report & 1
    return (report >> 2, before + (report >> 1 & 1), before) if report else None
