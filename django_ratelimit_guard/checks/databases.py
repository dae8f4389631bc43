"""Checks of the database that counters are kept in."""

from typing import Any

from django.db import connections

from ..transactions import counter_alias
from ..urlconf.scopes import decorations_of
from ..urlconf.throttles import ninja_operations, throttles_of
from ..urlconf.views import methods_of
from .coverage import Coverage
from .messages import Messages, message


def at_startup() -> Messages:
    if (alias := counter_alias()) is None:
        return
    database = connections.settings[alias]
    if not database["AUTOCOMMIT"]:
        yield message(
            "W014",
            f"DATABASES[{alias!r}] has AUTOCOMMIT off, so a request is counted only if the site "
            "commits. Other requests are not limited.",
            "Set RATELIMIT_GUARD['DATABASE'] to a second alias with AUTOCOMMIT on, or use Redis.",
        )
    locks_late = str(database["OPTIONS"].get("transaction_mode") or "").upper() in ("", "DEFERRED")
    if database["ATOMIC_REQUESTS"] and connections[alias].vendor == "sqlite" and locks_late:
        yield message(
            "W013",
            f"DATABASES[{alias!r}] is SQLite with ATOMIC_REQUESTS. While another request is being "
            "counted, a view that reads and then writes fails with 'database is locked'.",
            "Add 'transaction_mode': 'IMMEDIATE' to its OPTIONS.",
        )


def with_urls(coverage: list[Coverage]) -> Messages:
    alias = counter_alias()
    if alias is None or not connections.settings[alias]["ATOMIC_REQUESTS"]:
        return
    for each in coverage:
        view = each.route.view
        # We copy it to a plain set, since our OpenedLater always claims to contain the alias.
        has_opted_out = alias in {*getattr(view, "_non_atomic_requests", ())}
        if not has_opted_out and _has_inner_limit(view):
            yield message(
                "W015",
                f"A limit of the view at {each.route.pattern} runs inside the transaction of "
                "ATOMIC_REQUESTS, so requests that arrive together can exceed it.",
                "Move it to RULES, or set RATELIMIT_GUARD['DATABASE'] to a second alias without "
                "ATOMIC_REQUESTS.",
            )


def _has_inner_limit(view: Any) -> bool:
    """Whether a limit is on something that the view calls: a method, an operation or a throttle."""
    functions = [method for name, method in methods_of(view).items() if name != "dispatch"]
    for operation in ninja_operations(view):
        functions += [operation.view_func, operation.run]
    throttles = (each.throttle for each in throttles_of(view))
    return any(map(decorations_of, functions)) or any(hasattr(each, "rule") for each in throttles)
