"""The local store's SQLite file: private, shared by processes, and remade when lost or damaged."""

import atexit
import os
import sqlite3
import stat
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakSet

from django.core.files import locks

from ..conf import logger
from ..core.exceptions import StoreError

T = TypeVar("T")

_SCHEMA = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS counters (
        key TEXT PRIMARY KEY, expires INTEGER NOT NULL, value BLOB NOT NULL
    ) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS sweep (last_key TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS journal (
        key TEXT PRIMARY KEY, expires INTEGER NOT NULL, valid_from INTEGER NOT NULL, debt TEXT
    ) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS expiring ON journal (expires);
    CREATE INDEX IF NOT EXISTS debtors ON journal (key) WHERE debt IS NOT NULL;
    CREATE TABLE IF NOT EXISTS recoveries (prefix TEXT PRIMARY KEY, at INTEGER NOT NULL);
"""
_BUSY_SECONDS = 5
_FIX = "Set RATELIMIT_GUARD['LOCAL_PATH'] to a file in a folder that only this user can write to."
_WINDOWS = os.name == "nt"

# Writers take turns anyway, so a process's threads share one connection.
_lock = threading.RLock()
_files: "WeakSet[LocalFile]" = WeakSet()


class LocalFile:
    def __init__(self, path: str) -> None:
        self.path = path
        self._connection: sqlite3.Connection | None = None
        self._inode: int | None = None
        _files.add(self)

    def select(self, sql: str, *parameters: object) -> list[Any]:
        return self.run(lambda connection: list(connection.execute(sql, parameters)))

    def write(self, work: Callable[..., T], *args: Any) -> T:
        """Call work(connection, *args) in a transaction that no other writer can interrupt."""

        def locked(connection: sqlite3.Connection) -> T:
            connection.execute("BEGIN IMMEDIATE")
            return work(connection, *args)

        return self.run(locked)

    def run(self, work: Callable[..., T], *args: Any) -> T:
        """Call work(connection, *args), and commit any transaction that it began."""
        with _lock:
            try:
                try:
                    return self._attempt(work, args)
                except (sqlite3.DatabaseError, struct.error) as error:
                    if not _is_damage(error):
                        raise
                    logger.error(
                        "The local store %s is damaged (%s). Its counts start afresh.",
                        *(self.path, error),
                        extra={"event": "count_lost"},
                    )
                    self._open(damaged=self._inode)
                    return self._attempt(work, args)
            except (sqlite3.Error, struct.error, OSError) as error:
                self.close()
                fix = _FIX if isinstance(error, OSError) or "unable to open" in str(error) else ""
                raise StoreError(f"The local store {self.path} failed: {error}", fix) from error

    def _attempt(self, work: Callable[..., T], args: tuple[Any, ...]) -> T:
        connection = self._connection
        # If the file was deleted, each process would otherwise go on with a copy of its own.
        if connection is None or self._inode != _inode(self.path):
            connection = self._open()
        with connection:
            return work(connection, *args)

    def _open(self, damaged: int | None = None) -> sqlite3.Connection:
        os.makedirs(os.path.dirname(self.path), mode=0o700, exist_ok=True)
        require_private_folder(self.path)
        with open(f"{self.path}.lock", "a") as turn:
            locks.lock(turn, locks.LOCK_EX)
            # Another process may have replaced the damaged file already.
            replace = _inode(self.path) in (None, damaged)
            self.close()
            if replace:
                with suppress(FileNotFoundError):
                    # We keep it, in case LOCAL_PATH names some other file by mistake.
                    os.replace(self.path, f"{self.path}.damaged")
                for suffix in ("-wal", "-shm"):
                    with suppress(FileNotFoundError):
                        os.remove(self.path + suffix)
                os.close(os.open(self.path, os.O_CREAT | os.O_WRONLY, 0o600))
            self._inode = _inode(self.path)
            self._connection = sqlite3.connect(
                self.path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            self._connection.executescript(_SCHEMA)
        return self._connection

    def close(self) -> None:
        with _lock:
            connection, self._connection = self._connection, None
            if connection:
                connection.close()


def require_private_folder(path: str) -> None:
    folder = os.path.dirname(path)
    if _WINDOWS or not os.path.lexists(folder):
        return
    target = os.stat(folder)
    if target.st_uid != os.geteuid() or os.lstat(folder).st_uid not in (0, os.geteuid()):
        raise StoreError(f"The local store's folder {folder} belongs to another user", _FIX)
    if target.st_mode & stat.S_IWOTH:
        raise StoreError(f"Any user can write to the local store's folder {folder}", _FIX)


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except FileNotFoundError:
        return None


def _is_damage(error: Exception) -> bool:
    """A busy or read-only file is sound. So is one with an "I/O error", as on a full disk."""
    if isinstance(error, sqlite3.OperationalError):
        return any(words in str(error) for words in ("no such table", "file format"))
    return type(error) in (sqlite3.DatabaseError, struct.error)


@atexit.register
def _close_all() -> None:
    for file in list(_files):
        file.close()


def _close_before_fork() -> None:
    """An SQLite connection must not cross a fork: the child would believe that it holds locks."""
    _lock.acquire()
    _close_all()


if not _WINDOWS:
    os.register_at_fork(
        before=_close_before_fork, after_in_parent=_lock.release, after_in_child=_lock.release
    )
