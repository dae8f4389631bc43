"""Running our SQL on the site's own connections, which may be scarce, busy or in a transaction."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from math import inf
from threading import Semaphore
from typing import Any, TypeVar
from weakref import ref

from django import db
from django.db import connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from ..core.exceptions import StoreError
from ..transactions import (
    UnusableTransaction,
    autocommits,
    raise_if_transaction_lost,
    was_already_broken,
)
from .sql_errors import explain, is_conflict, is_out_of_connections, is_serialization_failure

T = TypeVar("T")

# A process works on this many new connections at once, and leaves this many open for its views.
MAX_CONNECTIONS = 8
# A busy database is given up once no call of this process has got through for PATIENCE seconds.
PATIENCE = 3
_LONGEST_WAIT = 30
_MAX_ATTEMPTS = 200  # This also ends the wait in a test that has frozen the clock.
# For this many seconds after the server ran out of connections, we close each one that we open.
_SHORTAGE = 60


class Database:
    """One entry of DATABASES. A busy one is waited for, and a failing one raises StoreError."""

    def __init__(self, alias: str) -> None:
        self.alias = alias
        self._turns = Semaphore(MAX_CONNECTIONS)
        self._left_open: list[ref[BaseDatabaseWrapper]] = []
        self._succeeded_at = self._ran_out_at = -inf
        self._has_strict_isolation = False

    def run(self, work: Callable[..., T], *args: Any) -> T:
        """Call `work(connection, *args)`, which keeps its statements within atomic().

        It is called again after an error that undid it, so it must commit only once, at its end.
        """
        connection, started = connections[self.alias], time.monotonic()
        if not autocommits(connection):
            return self._run_in_callers_transaction(connection, work, args)
        if connection.connection is not None:
            return self._run_patiently(connection, work, args, started)
        with self._new_connection(connection, started):
            return self._run_patiently(connection, work, args, started)

    def atomic(
        self, connection: BaseDatabaseWrapper, *, one_statement: bool = False
    ) -> AbstractContextManager[None]:
        """A transaction of our own, or a savepoint, so that an error spares the caller's."""
        if not autocommits(connection):
            return _savepoint(connection)
        if self._has_strict_isolation:
            return read_committed(connection)
        return nullcontext() if one_statement else transaction.atomic(self.alias)

    def _run_in_callers_transaction(
        self, connection: BaseDatabaseWrapper, work: Callable[..., T], args: tuple[Any, ...]
    ) -> T:
        try:
            connection.validate_no_broken_transaction()
            return work(connection, *args)
        except db.Error as error:
            raise_if_transaction_lost(error, self.alias)
            if is_serialization_failure(error):
                raise  # The caller's snapshot is out of date, and only the caller can start again.
            if was_already_broken(error) or is_conflict(error):
                raise UnusableTransaction(str(error), wrote_nothing=True) from error
            raise explain(error, self.alias) from error

    def _run_patiently(
        self,
        connection: BaseDatabaseWrapper,
        work: Callable[..., T],
        args: tuple[Any, ...],
        started: float,
    ) -> T:
        attempt = 0
        while True:
            session = connection.connection
            try:
                if session is None:
                    connection.ensure_connection()
                    session = connection.connection
                result = work(connection, *args)
            except db.Error as error:
                attempt += 1
                if not (self._is_busy(error) and attempt < _MAX_ATTEMPTS and self._waits(started)):
                    _close_if_dead(connection)
                    # If the connection broke on the way, our commit may have got through.
                    wrote_nothing = session is None or session is connection.connection
                    raise explain(error, self.alias, wrote_nothing) from error
                time.sleep(random.uniform(0, min(0.002 * 2**attempt, 0.2)))
            else:
                self._succeeded_at = time.monotonic()
                return result

    def _is_busy(self, error: db.Error) -> bool:
        """Whether to try again. It also notes what will help to avoid this error from now on."""
        if is_out_of_connections(error):
            self._ran_out_at = time.monotonic()
            return True
        if is_serialization_failure(error):
            self._has_strict_isolation = True
        return is_conflict(error)

    def _waits(self, started: float) -> bool:
        """Whether a call that started then goes on waiting."""
        now = time.monotonic()
        return now - max(started, self._succeeded_at) < PATIENCE and now - started < _LONGEST_WAIT

    @contextmanager
    def _new_connection(self, connection: BaseDatabaseWrapper, started: float) -> Iterator[None]:
        """Take turns, or a server with a thread for each request would use up every connection."""
        if _is_pooled(self.alias):  # A pool has a size and a queue of its own.
            with borrowed(self.alias):
                yield
            return
        while not self._turns.acquire(timeout=PATIENCE):
            if not self._waits(started):
                text = f"The database {self.alias!r} is too busy to take a connection."
                raise StoreError(text, wrote_nothing=True)
        try:
            yield
        finally:
            try:
                if not self._may_leave_open(connection):
                    _close(connection)
            finally:
                self._turns.release()

    def _may_leave_open(self, connection: BaseDatabaseWrapper) -> bool:
        """The view may well need the connection next, but many slow views would hoard them."""
        if time.monotonic() - self._ran_out_at < _SHORTAGE:
            return False
        if connection.settings_dict["CONN_MAX_AGE"] != 0:
            return True
        others = [
            each
            for each in self._left_open
            if (other := each()) and other is not connection and other.connection is not None
        ]
        if has_room := len(others) < MAX_CONNECTIONS:
            self._left_open = [*others, ref(connection)]
        return has_room


@contextmanager
def borrowed(alias: str | None = None) -> Iterator[None]:
    """If the block takes a connection from a pool, hand it back as soon as the block ends.

    With no alias, this holds for every database.
    """
    pooled = (connections[each] for each in ([alias] if alias else connections) if _is_pooled(each))
    unopened = [connection for connection in pooled if connection.connection is None]
    try:
        yield
    finally:
        for connection in filter(autocommits, unopened):
            _close(connection)


@contextmanager
def read_committed(connection: BaseDatabaseWrapper) -> Iterator[None]:
    """A transaction that waits for a row in use, where a stricter PostgreSQL level would fail."""
    may_set_level = connection.vendor == "postgresql" and autocommits(connection)
    with transaction.atomic(connection.alias):
        if may_set_level:
            with connection.cursor() as cursor:
                cursor.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        yield


@contextmanager
def _savepoint(connection: BaseDatabaseWrapper) -> Iterator[None]:
    with transaction.atomic(connection.alias):
        yield
    # When we asked for a rollback and it failed, Django only sets this flag.
    if connection.needs_rollback:
        raise db.OperationalError("The transaction was lost while rolling back to a savepoint.")


def _is_pooled(alias: str) -> bool:
    return bool(connections.settings[alias]["OPTIONS"].get("pool"))


def _close(connection: BaseDatabaseWrapper) -> None:
    with suppress(db.Error):
        connection.close()


def _close_if_dead(connection: BaseDatabaseWrapper) -> None:
    """Django does this only between requests, so a task or a command would never reconnect."""
    if connection.connection is not None and not connection.is_usable():
        _close(connection)
