"""The connections of one process to one Redis server, for threads, greenlets and event loops.

Only a few connections are opened at a time. Other callers join a queue, and get the next one that
is given back. So a burst of requests doesn't bury the server in handshakes.
"""

import asyncio
import os
import re
import select
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from itertools import count
from threading import RLock, Thread
from typing import Any

from hiredis import Reader
from redis import exceptions

MAX_OPEN = 50
MAX_OPENING = 4
# One wait in the queue, as a multiple of TIMEOUT.
_QUEUE_TIMEOUTS = 20
_MAX_WAITS = 4  # In a burst, for one turn or reply.

# A server that has too many clients says so and hangs up. Over TLS it only hangs up.
_TURNED_AWAY = re.compile("max number of clients|closed by server|reset by peer|Broken pipe|EOF")
_RETRY_PAUSES = (0.02, 0.05, 0.1, 0.2, 0.4)


class NoConnection(exceptions.ConnectionError):
    """The caller got no connection, so its command was never sent."""


class Pool:
    def __init__(self, make_connection: Callable[[], Any], timeout: float) -> None:
        self._make_connection = make_connection
        self._timeout, self._queue_timeout = timeout, timeout * _QUEUE_TIMEOUTS
        self._start_empty()

    def _start_empty(self) -> None:
        self._pid = os.getpid()
        # It is never held during I/O, so an event loop may take it. It is reentrant because the
        # garbage collector may close an abandoned task, and so discard its connection, at any time.
        self._lock = RLock()
        self._idle: list[Any] = []
        self._queue: deque[Future[Any]] = deque()
        self._open: set[Any] = set()
        self._opening = 0
        self._burst_ends = 0.0

    def take(self) -> Any:
        """An idle connection, or None."""
        if self._pid != os.getpid():  # After a fork, the sockets and the queue are the parent's.
            self._start_empty()
        while connection := self._pop_idle():
            # One that the server has closed must be noticed now: after sending it is too late.
            if not connection.is_readable(0):
                break
            self.discard(connection)
        return connection

    async def wait_for_connection(self, is_async: bool) -> Any:
        """A sync caller opens one itself if it may. For an async one, a thread does."""
        if is_async:
            return await self._wait_in_queue(is_async)
        # A sync caller on an event loop stops the very tasks that it would queue behind.
        blocks_loop = asyncio._get_running_loop() is not None
        if self._begin_opening(past_limits=blocks_loop):
            try:
                return self._open_one()
            except NoConnection:
                if blocks_loop or not self._open:
                    raise
        return await self._wait_in_queue(is_async)

    def may_wait_again(self, waits: int) -> bool:
        """Whether a wait that has timed out so many times should go on.

        A queue that has moved lately shows a burst, which may starve a healthy server of CPU.
        """
        return waits < _MAX_WAITS and time.monotonic() < self._burst_ends

    def give_back(self, connection: Any) -> None:
        self._idle.append(connection)
        if self._queue:
            self._serve_queue()

    def discard(self, connection: Any) -> None:
        connection.disconnect()
        self._open.discard(connection)
        self._serve_queue()

    def close(self) -> None:
        while connection := self.take():
            self.discard(connection)

    def _pop_idle(self) -> Any:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    async def _wait_in_queue(self, is_async: bool) -> Any:
        turn: Future[Any] = Future()
        self._queue.append(turn)
        try:
            self._serve_queue()
            if is_async and self._opening < len(self._queue):
                self._open_in_thread()
            for waits in count(1):
                if is_async:
                    await _wait_on_loop(turn, self._queue_timeout)
                else:
                    wait([turn], self._queue_timeout)
                if turn.done() or not self.may_wait_again(waits):
                    break
        except BaseException:
            if not turn.cancel() and not turn.exception():
                self.give_back(turn.result())
            raise
        if turn.cancel():
            raise NoConnection("Timeout waiting for a connection")
        return turn.result()

    def _serve_queue(self) -> None:
        with self._lock:
            while self._queue and (connection := self._pop_idle()):
                if (turn := self._queue.popleft()).set_running_or_notify_cancel():
                    turn.set_result(connection)
                    if self._queue:
                        self._burst_ends = time.monotonic() + self._queue_timeout
                else:
                    self._idle.append(connection)
            is_stranded = self._queue and not self._open and not self._opening
        if is_stranded:
            self._open_in_thread()

    def _begin_opening(self, past_limits: bool = False) -> bool:
        """Reserve the right to open a connection, if the limits allow one more."""
        with self._lock:
            has_room = past_limits or self._opening < min(MAX_OPENING, MAX_OPEN - len(self._open))
            self._opening += has_room
        return has_room

    def _open_in_thread(self) -> None:
        if self._begin_opening():
            try:
                Thread(target=self._open_for_queue, name="ratelimit-connect", daemon=True).start()
            except RuntimeError:  # The process is ending, or may have no more threads.
                self._open_for_queue()

    def _open_for_queue(self) -> None:
        with suppress(NoConnection):
            self.give_back(self._open_one())
            while self._queue and self._begin_opening():
                self.give_back(self._open_one())

    def _open_one(self) -> Any:
        """Open a connection, and end the reservation that _begin_opening made."""
        try:
            connection = self._connect()
            self._open.add(connection)
            return connection
        except Exception as error:  # A credential provider may raise anything.
            failure = NoConnection(f"{type(error).__name__}: {error}")
            # While we have other connections, the server is busy and not down.
            if not self._open:
                self._fail_queue(failure)
            raise failure from error
        finally:
            with self._lock:
                self._opening -= 1
            self._serve_queue()

    def _fail_queue(self, failure: NoConnection) -> None:
        with self._lock:
            while self._queue:
                if (turn := self._queue.popleft()).set_running_or_notify_cancel():
                    turn.set_exception(failure)

    def _connect(self) -> Any:
        """No command of ours has been sent yet, so trying again can't count a hit twice."""
        pauses = iter(_RETRY_PAUSES)
        while True:
            connection = self._make_connection()
            try:
                connection.connect()
            except exceptions.ConnectionError as error:
                pause = next(pauses, None)
                if pause is None or self._open or not _TURNED_AWAY.search(str(error)):
                    raise
                time.sleep(pause)
            else:
                connection._sock.settimeout(self._timeout)  # A TLS handshake was given longer.
                connection.is_readable = _watch(connection._sock)
                to_error = connection._parser.parse_error  # A cluster's also knows redirects.
                connection.reader = Reader(exceptions.InvalidResponse, to_error)
                return connection


async def _wait_on_loop(turn: "Future[Any]", seconds: float) -> None:
    mirror = asyncio.wrap_future(turn)
    # The caller reads the outcome from `turn`. Unless it is read here too, asyncio logs an error.
    mirror.add_done_callback(lambda _: mirror.cancelled() or mirror.exception())
    await asyncio.wait([mirror], timeout=seconds)


def _watch(socket: Any) -> Callable[[int], object]:
    """A test of whether the socket has data or is closed, at a third of can_read()'s cost."""
    if not hasattr(select, "poll"):  # Windows, and eventlet.
        return lambda timeout: select.select([socket], [], [], timeout)[0]
    poller = select.poll()
    poller.register(socket, select.POLLIN)
    return poller.poll
