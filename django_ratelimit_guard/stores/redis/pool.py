"""The connections of one process to one Redis server, for threads, greenlets and event loops.

A caller that finds no idle connection joins a queue, and gets the next one that is opened or given
back. So a burst of requests shares a few connections, and doesn't bury the server in handshakes.
"""

import asyncio
import os
import re
import select
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Lock, Thread
from typing import Any

from redis import exceptions

MAX_OPEN = 50
MAX_OPENING = 4
# The longest wait in the queue, as a multiple of TIMEOUT.
_QUEUE_TIMEOUTS = 20

# A server that has too many clients says so and hangs up. Over TLS it only hangs up.
_TURNED_AWAY = re.compile("max number of clients|closed by server|reset by peer|Broken pipe|EOF")
_RETRY_PAUSES = (0.02, 0.05, 0.1, 0.2, 0.4)


class NoConnection(exceptions.ConnectionError):
    """The caller got no connection, so its command was never sent."""


class Pool:
    def __init__(self, make_connection: Callable[[], Any], timeout: float) -> None:
        self._make_connection = make_connection
        self._timeout = timeout
        self._start_empty()

    def _start_empty(self) -> None:
        self._pid = os.getpid()
        self._lock = Lock()  # Never held during I/O, so an event loop may take it.
        self._idle: list[Any] = []
        self._queue: deque[Future[Any]] = deque()
        self._open: set[Any] = set()
        self._opening = 0
        self._served = 0  # How many callers have left the queue with a connection.
        self._is_failing = False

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
        """A server that is busy is waited for longer than one whose last call has failed."""
        patience = self._timeout * (1 if self._is_failing else _QUEUE_TIMEOUTS)
        turn: Future[Any] = Future()
        # A sync caller on an event loop stops the tasks that would give connections back.
        blocks_loop = not is_async and asyncio._get_running_loop() is not None
        (self._queue.appendleft if blocks_loop else self._queue.append)(turn)
        try:
            self._serve_queue(past_limit=blocks_loop)
            if is_async:
                await _wait_on_loop(turn, patience)
            else:
                wait([turn], patience)
        except BaseException:
            if not turn.cancel() and not turn.exception():
                self.give_back(turn.result())
            raise
        if turn.cancel():
            self._is_failing = True
            raise NoConnection("Timeout waiting for a connection")
        return turn.result()

    def give_back(self, connection: Any) -> None:
        self._is_failing = False
        self._idle.append(connection)
        if self._queue:
            self._serve_queue()

    def discard(self, connection: Any) -> None:
        connection.disconnect()
        self._open.discard(connection)
        self._serve_queue()

    def discard_failed(self, connection: Any) -> None:
        """The idle connections go too, since they lead to the same server."""
        self._is_failing = True
        self.close()
        self.discard(connection)

    def close(self) -> None:
        while connection := self.take():
            self.discard(connection)

    def _pop_idle(self) -> Any:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _serve_queue(self, past_limit: bool = False) -> None:
        """Hand out the idle connections, and start to open one if callers are left waiting."""
        with self._lock:
            while self._queue and (connection := self._pop_idle()):
                if (turn := self._queue.popleft()).set_running_or_notify_cancel():
                    self._served += 1
                    turn.set_result(connection)
                else:
                    self._idle.append(connection)
            room = min(len(self._queue), MAX_OPENING, MAX_OPEN - len(self._open))
            if self._opening >= room and not past_limit:
                return
            self._opening += 1
        # In a thread, so that the caller can take a connection that comes back meanwhile.
        try:
            Thread(target=self._open_one, name="ratelimit-connect", daemon=True).start()
        except RuntimeError:  # The process is ending, or may have no more threads.
            self._open_one()

    def _open_one(self) -> None:
        served = self._served
        try:
            connection = self._connect()
        except Exception as error:  # A credential provider may raise anything.
            with self._lock:
                self._opening -= 1
                # While our other connections serve the queue, the server is busy and not down.
                if self._served == served:
                    self._fail_queue(error)
            self._serve_queue()
        else:
            with self._lock:
                self._opening -= 1
                self._open.add(connection)
            self.give_back(connection)

    def _fail_queue(self, error: Exception) -> None:
        self._is_failing = True
        failure = NoConnection(f"{type(error).__name__}: {error}")
        failure.__cause__ = error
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
                if pause is None or not _TURNED_AWAY.search(str(error)):
                    raise
                time.sleep(pause)
            else:
                connection._sock.settimeout(self._timeout)  # A TLS handshake was given longer.
                connection.is_readable = _watch(connection._sock)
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
