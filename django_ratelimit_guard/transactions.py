"""Living beside the site's transactions.

A rollback must not undo our counts, and an error of ours must not undo the site's writes unseen.
"""

import threading
from collections.abc import Callable, Set
from typing import Any, TypeVar

from django import db
from django.apps import apps
from django.db import connections, router, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import QuerySet
from django.http import HttpRequest

from .conf import get_config, per_settings
from .core.exceptions import StoreError

Call = TypeVar("Call", bound=Callable[[], Any])

_POSTGRESQL_ALREADY_ABORTED = "25P02"
MYSQL_DEADLOCK = 1213


class UnusableTransaction(StoreError):
    """The caller's transaction can't take our statement. The database itself is working."""


class _Postponed(threading.local):
    def __init__(self) -> None:
        self.writes: list[tuple[str, Callable[[], object]]] = []


_postponed = _Postponed()


@per_settings
def alias_for(model_name: str) -> str:
    model = apps.get_model("django_ratelimit_guard", model_name)
    return get_config().database or router.db_for_write(model)


def table(model_name: str, beside: str | None = None) -> "QuerySet[Any]":
    """The rows of one of our models, in its own database or in that of the model `beside`."""
    model = apps.get_model("django_ratelimit_guard", model_name)
    rows: QuerySet[Any] = model._default_manager.using(alias_for(beside or model_name))
    return rows


@per_settings
def counter_alias() -> str | None:
    """The database that requests are counted in, if they are counted in one."""
    config = get_config()
    return alias_for("Counter") if config.enabled and config.store == "database" else None


def in_transaction(alias: str) -> bool:
    """Whether the site has opened an atomic block on this database."""
    blocks = connections[alias].atomic_blocks
    # TestCase's own block stands for autocommit, as it does for atomic(durable=True).
    return bool(blocks) and not _opened_by_test_case(blocks[-1])


def in_test_case() -> bool:
    opened = connections.all(initialized_only=True)
    return any(_opened_by_test_case(block) for each in opened for block in each.atomic_blocks)


def _opened_by_test_case(block: object) -> bool:
    return getattr(block, "_from_testcase", False)


def autocommits(connection: BaseDatabaseWrapper) -> bool:
    """Whether a statement would commit by itself. Asking doesn't open the connection."""
    if connection.in_atomic_block:
        return False
    is_open = connection.connection is not None
    return bool(connection.autocommit if is_open else connection.settings_dict["AUTOCOMMIT"])


def error_code(error: db.Error) -> object:
    """What identifies an error: MySQL's number, PostgreSQL's SQLSTATE or SQLite's message."""
    first, cause = next(iter(error.args), None), error.__cause__
    state = getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None)
    return first if isinstance(first, int) else state or first


def was_already_broken(error: db.Error) -> bool:
    """Whether a statement failed only because its transaction had failed before it."""
    is_djangos_refusal = isinstance(error, transaction.TransactionManagementError)
    return is_djangos_refusal or error_code(error) == _POSTGRESQL_ALREADY_ABORTED


def raise_if_transaction_lost(error: BaseException, alias: str | None = None) -> None:
    """Raise an error that we caught again, if it has ended the caller's transaction.

    Django would roll that transaction back in silence, and the site would report a success. With
    no alias, every database is looked at.
    """
    if not isinstance(error, db.Error) or was_already_broken(error):
        return
    for connection in [connections[alias]] if alias else connections.all(initialized_only=True):
        if autocommits(connection):
            continue
        # InnoDB answers a deadlock by rolling back the whole transaction, savepoints and all.
        if connection.needs_rollback or error_code(error) == MYSQL_DEADLOCK:
            raise error
        if connection.connection is not None and not connection.is_usable():
            raise error


def roll_back_request() -> None:
    """Roll back what the view wrote, as Django would if we let the view's exception through."""
    for alias, database in connections.settings.items():
        if database["ATOMIC_REQUESTS"] and in_transaction(alias):
            transaction.set_rollback(True, alias)


def after_transaction(alias: str, write: Callable[[], object]) -> None:
    """Write once the transaction has ended, by commit or by rollback."""
    _postponed.writes.append((alias, write))
    if in_transaction(alias):
        transaction.on_commit(write_postponed, using=alias)
    else:
        write_postponed()


def write_postponed(**kwargs: Any) -> None:
    """Django has no hook for a rollback, so the middleware and request_finished call this too."""
    if _postponed.writes:
        waiting, _postponed.writes = _postponed.writes, []
        for alias, write in waiting:
            if in_transaction(alias):
                _postponed.writes.append((alias, write))
            else:
                write()


class OpenedLater(set[str]):
    """Stands in for a view's `_non_atomic_requests`, the aliases that it has opted out of.

    It tells Django to leave the counters' database alone as well. The decorator counts first, and
    then opens that transaction itself.
    """

    def __contains__(self, alias: object) -> bool:
        return alias == counter_alias() or super().__contains__(alias)

    def __or__(self, aliases: Set[Any]) -> set[Any]:
        """From Django 6.2, non_atomic_requests adds its alias this way, which makes a new set."""
        return OpenedLater({*self, *aliases})


def within_request_transaction(request: HttpRequest, alias: str, view: Call) -> Call:
    """Wrap the view in the request's transaction, if OpenedLater kept Django from opening it."""
    if connections.settings[alias]["ATOMIC_REQUESTS"] and request.resolver_match:
        marker = getattr(request.resolver_match.func, "_non_atomic_requests", None)
        left_to_us = isinstance(marker, OpenedLater) and not set.__contains__(marker, alias)
        if left_to_us and not in_transaction(alias):
            return transaction.atomic(using=alias)(view)
    return view
