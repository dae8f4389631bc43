"""Fixed windows in one SQL statement, with no read before the write.

These statements are the twins of algorithms.decide_all and algorithms.amend for the ordinary case.
They decline a row that has a packed state or belongs to another window that is still open. The
store then locks that row, and decides in Python.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from django.db.backends.base.base import BaseDatabaseWrapper

from ..core.algorithms import leaving_time
from ..core.choices import FIXED
from ..core.counters import Amendment, Check, Policy, Verdict
from ..models import Counter
from .cursors import reused_cursor
from .rows import blocked_above, policy_text

_TABLE = Counter._meta.db_table
_COLUMNS = "name, label, policy, blocked_above, expires, used, refused, refused_before"


class _Hit(NamedTuple):
    """All that a statement's text depends on. What a client sent is always a parameter."""

    policy: Policy
    ends: int
    cost: int  # 0 stands for a refusal, which is only added to the tally.


def can_upsert(connection: BaseDatabaseWrapper, checks: Sequence[Check]) -> bool:
    return (
        (connection.vendor == "mysql" or connection.features.can_return_columns_from_insert)
        and len({check.key for check in checks}) == len(checks)
        and all(map(_is_ordinary, checks))
    )


def _is_ordinary(check: Check) -> bool:
    policy = check.policy
    is_special = policy.lockouts or policy.forced or policy.tentative
    return policy.algorithm == FIXED and not is_special and 0 < check.cost <= policy.capacity


def upsert(
    connection: BaseDatabaseWrapper, checks: Sequence[Check], now: int, *, refuse: bool = False
) -> dict[str, Verdict]:
    """Charge each counter that has room, and tally a refusal on each other one.

    With `refuse`, none has room. The verdicts are by key, and lack the rows that were declined.
    """
    checks = sorted(checks)  # Rows are locked in one order, or two rules could deadlock.
    hits = {
        key: _Hit(policy, leaving_time(policy, now), 0 if refuse else cost)
        for key, _, cost, policy in checks
    }
    rows = []
    with reused_cursor(connection) as cursor:
        if connection.vendor == "mysql":
            for key, label, _, policy in checks:
                values = {"key": key, "name": policy.title, "label": label}
                cursor.execute(_on_duplicate_key(hits[key]), {**values, "now": now})
                if report := cursor.lastrowid:
                    rows.append((key, report >> 2, report & 2, report & 1))
        else:
            texts = [
                text for key, label, _, policy in checks for text in (key, policy.title, label)
            ]
            cursor.execute(_on_conflict(*hits.values(), refuse=refuse), [*texts, now])
            rows = cursor.fetchall()
    verdicts = {}
    for key, used, is_refused, refused_before in rows:
        ends = hits[key].ends
        wait = ends - now if is_refused else 0
        verdicts[key] = Verdict(wait, used, ends, bool(is_refused and not refused_before))
    return verdicts


def _new_row(hit: _Hit) -> tuple[object, ...]:
    """The columns from `policy` on, for a counter that doesn't exist yet."""
    policy, ends, cost = hit
    return policy_text(policy), blocked_above(policy), ends, cost, 0 if cost else 1, 0


def _literals(values: Sequence[object]) -> str:
    # A quoted number takes its column's type. For a bare one, PostgreSQL would plan a cast.
    return ", ".join(f"'{value}'" for value in values)


@lru_cache(maxsize=1024)
def _on_conflict(*hits: _Hit, refuse: bool) -> str:
    """For PostgreSQL and SQLite. `c` is the row as it is, and `excluded` the new one."""
    rows = ", ".join(f"(%s, %s, %s, {_literals(_new_row(hit))})" for hit in hits)
    if refuse:
        fits = "FALSE"
    elif all(hit.cost == hit.policy.cost for hit in hits):
        fits = "c.used <= excluded.blocked_above"
    else:
        cases = (f"WHEN '{policy_text(policy)}' THEN {policy.capacity}" for policy, _, _ in hits)
        fits = f"c.used + excluded.used <= CASE excluded.policy {' '.join(cases)} END"
    stale = "c.expires <> excluded.expires"
    return (
        f'INSERT INTO {_TABLE} AS c ("key", {_COLUMNS}) VALUES {rows} '
        'ON CONFLICT ("key") DO UPDATE SET refused_before = c.refused, '
        f"refused = CASE WHEN {stale} THEN excluded.refused WHEN {fits} THEN c.refused "
        "ELSE c.refused + 1 END, "
        f"used = CASE WHEN {stale} THEN excluded.used WHEN {fits} THEN c.used + excluded.used "
        "ELSE c.used END, "
        "label = excluded.label, policy = excluded.policy, "
        "blocked_above = excluded.blocked_above, expires = excluded.expires "
        "WHERE c.state IS NULL AND (c.expires = excluded.expires OR c.expires <= %s) "
        'RETURNING "key", used, refused > refused_before, refused_before'
    )


@lru_cache(maxsize=1024)
def _on_duplicate_key(hit: _Hit) -> str:
    """For MySQL and MariaDB, which have neither WHERE nor RETURNING here.

    They do report the argument of LAST_INSERT_ID(), so that carries the verdict: the new count, a
    bit for a refusal, and a bit for an earlier one. It is 0 for a row that is declined.
    """
    policy, most, ends, cost, tally, _ = _new_row(hit)
    ordinary = f"state IS NULL AND (expires = {ends} OR expires <= %(now)s)"
    stale = f"expires <> {ends}"
    fits = f"used + {cost} <= {hit.policy.capacity}" if cost else "FALSE"
    used = f"IF({stale}, {cost}, IF({fits}, used + {cost}, used))"
    report = f"IF({ordinary}, {used} * 4 + (NOT ({stale} OR {fits})) * 2 + (refused > 0), 0)"
    # Each column comes after all that read it. So they all see the old row, whether the server
    # assigns from left to right or, under SIMULTANEOUS_ASSIGNMENT, all at once.
    changes = {
        "refused_before": "refused",
        "refused": f"IF({stale}, {tally}, IF({fits}, refused, refused + 1))",
        "used": used,
        "label": "%(label)s",
        "policy": f"'{policy}'",
        "blocked_above": most,
        "expires": ends,
    }
    first, *others = (f"{name} = IF({ordinary}, {new}, {name})" for name, new in changes.items())
    return (
        f"INSERT INTO {_TABLE} (`key`, {_COLUMNS}) VALUES (%(key)s, %(name)s, %(label)s, "
        f"'{policy}', {most}, {ends}, LAST_INSERT_ID({cost} * 4) DIV 4, {tally}, 0) "
        f"ON DUPLICATE KEY UPDATE {first} + 0 * LAST_INSERT_ID({report}), {', '.join(others)}"
    )


def can_refund(connection: BaseDatabaseWrapper, amendments: Sequence[Amendment]) -> bool:
    return (
        connection.vendor != "mysql"
        and not any(each.refusals for each in amendments)
        and can_upsert(connection, [each.check for each in amendments])
    )


def refund(connection: BaseDatabaseWrapper, amendments: Sequence[Amendment]) -> set[str]:
    """Give hits back to their own windows. Returns the keys of the rows that it could handle."""
    keys = [each.check.key for each in amendments]
    rows = ", ".join(f"(%s, {each.refund_of:d}, {each.check.cost:d})" for each in amendments)
    # Both databases call the columns of VALUES column1 and so on: the key, the window and the cost.
    sql = (
        f"UPDATE {_TABLE} SET used = CASE WHEN expires <> column2 THEN used "
        f"WHEN used > column3 THEN used - column3 ELSE 0 END FROM (VALUES {rows}) AS refunds "
        'WHERE "key" = column1 AND state IS NULL'
    )
    if connection.vendor == "postgresql" and len(keys) > 1:
        # An UPDATE locks rows in any order, so this first locks them in the order of an upsert.
        sql += (
            f' AND "key" = ANY(ARRAY(SELECT "key" FROM {_TABLE} WHERE "key" IN '
            f'({", ".join(["%s"] * len(keys))}) ORDER BY "key" COLLATE "C" FOR UPDATE))'
        )
        keys *= 2
    with reused_cursor(connection) as cursor:
        cursor.execute(f'{sql} RETURNING "key"', keys)
        return {key for (key,) in cursor.fetchall()}
