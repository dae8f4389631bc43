"""Sending commands to one Redis server, from sync and async callers alike.

An async caller uses the same connections and lets its event loop wait for the reply. So nothing
belongs to one loop, which matters under WSGI, where each async view gets a new one.

redis-py connects and logs in. After that we use its socket directly, which is a little quicker.
"""

import asyncio
import os
from collections.abc import Callable, Sequence
from hashlib import sha1
from importlib.resources import files
from typing import Any

from hiredis import pack_command
from redis import exceptions

from ...core.bridge import blocking
from .pool import Pool

Command = tuple[Any, ...]

_ASKING = pack_command((b"ASKING",))
_TLS_RECORD = 16_384  # The most bytes that one read of a TLS socket gives.


class Script:
    def __init__(self, name: str) -> None:
        self.source = (
            files("django_ratelimit_guard.stores").joinpath(f"lua/{name}.lua").read_bytes()
        )
        self.sha = sha1(self.source, usedforsecurity=False).hexdigest().encode()


class Node:
    def __init__(self, make_connection: Callable[[], Any], timeout: float) -> None:
        self._pool = Pool(make_connection, timeout)
        self._timeout = timeout

    def primaries(self) -> "list[Node]":
        return [self]

    async def call(
        self, command: Command, is_async: bool, script: Script | None = None, asking: bool = False
    ) -> Any:
        """Run a command once. `script` is what an EVALSHA stands for."""
        pool = self._pool
        connection = pool.take() or await pool.wait_for_connection(is_async)
        try:
            connection._sock.sendall(_ASKING * asking + pack_command(command))
            if is_async:
                await self._until_readable(connection)
            if asking:
                self._read_reply(connection)
            reply = self._read_reply(connection)
        except BaseException as error:
            raise self._broke(connection, error)  # noqa: B904
        pool.give_back(connection)
        if not isinstance(reply, exceptions.ResponseError):
            return reply
        if script and isinstance(reply, exceptions.NoScriptError):  # This proves that nothing ran.
            return await self.call((b"EVAL", script.source, *command[2:]), is_async, None, asking)
        raise reply

    async def exchange(self, commands: Sequence[Command], is_async: bool) -> list[Any]:
        """Send commands in one round trip. The reply to one that Redis rejects is its error."""
        connection = self._pool.take() or await self._pool.wait_for_connection(is_async)
        try:
            connection._sock.sendall(b"".join(map(pack_command, commands)))
            if is_async:  # Redis writes the replies together, so the first tells of them all.
                await self._until_readable(connection)
            replies = [self._read_reply(connection) for _ in commands]
        except BaseException as error:
            raise self._broke(connection, error)  # noqa: B904
        self._pool.give_back(connection)
        return replies

    def close(self) -> None:
        self._pool.close()

    def _read_reply(self, connection: Any) -> Any:
        waits = 1
        while (reply := connection.reader.gets()) is False:
            try:
                received = connection._sock.recv(_TLS_RECORD)
            except TimeoutError as error:
                # Over TLS, the time that a thread waits for its turn to run counts as waiting too.
                if not (connection.is_readable(0) or self._pool.may_wait_again(waits)):
                    raise exceptions.TimeoutError("Timeout reading from Redis") from error
                waits += 1
                continue
            if not received:
                raise exceptions.ConnectionError("Connection closed by server.")
            connection.reader.feed(received)
        if isinstance(reply, exceptions.ConnectionError):  # Such as "Redis is loading".
            raise reply
        return reply

    def _broke(self, connection: Any, error: BaseException) -> BaseException:
        """Drop a connection on which a reply may still come. Returns the error to raise."""
        if isinstance(error, exceptions.RedisError | OSError):
            self._pool.close()  # The idle connections lead to the same server.
        self._pool.discard(connection)
        if isinstance(error, OSError):
            return exceptions.ConnectionError(f"The connection broke: {error}")
        return error

    async def _until_readable(self, connection: Any, waits: int = 1) -> None:
        loop = asyncio.get_running_loop()
        if os.name == "nt":  # The default loop there can't watch a socket that it didn't open.
            ready = await blocking(True, connection.can_read, self._timeout)
        else:
            woken, socket = loop.create_future(), connection._sock.fileno()
            loop.add_reader(socket, _wake, woken, True)
            timer = loop.call_later(self._timeout, _wake, woken, False)
            try:
                # A loop that was kept busy may run the timer although the reply is there.
                ready = await woken or connection.is_readable(0)
            finally:
                loop.remove_reader(socket)
                timer.cancel()
        if not ready:
            if not self._pool.may_wait_again(waits):
                raise exceptions.TimeoutError("Timeout reading from Redis")
            await self._until_readable(connection, waits + 1)


def _wake(future: "asyncio.Future[bool]", readable: bool) -> None:
    if not future.done():
        future.set_result(readable)
