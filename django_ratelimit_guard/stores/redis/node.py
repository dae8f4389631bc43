"""Sending commands to one Redis server, from sync and async callers alike.

An async caller uses the same connections and lets its event loop wait for the reply. So nothing
belongs to one loop, which matters under WSGI, where each async view gets a new one.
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
        commands = [(b"ASKING",), command] if asking else [command]
        reply = (await self.exchange(commands, is_async))[-1]
        if not isinstance(reply, exceptions.ResponseError):
            return reply
        if script and isinstance(reply, exceptions.NoScriptError):  # This proves that nothing ran.
            return await self.call((b"EVAL", script.source, *command[2:]), is_async, None, asking)
        raise reply

    async def exchange(self, commands: Sequence[Command], is_async: bool) -> list[Any]:
        """Send commands in one round trip. The reply to one that Redis rejects is its error."""
        pool = self._pool
        connection = pool.take() or await pool.wait_for_connection(is_async)
        try:
            connection.send_packed_command((b"".join(map(pack_command, commands)),), False)
            if is_async:  # Redis writes the replies together, so the first tells of them all.
                await self._until_readable(connection)
            replies = []
            for _ in commands:
                replies.append(self._read_reply(connection))
        except exceptions.RedisError:
            pool.close()  # The idle connections lead to the same server.
            pool.discard(connection)
            raise
        except BaseException:  # The caller was cancelled, and the reply is still to come.
            pool.discard(connection)
            raise
        pool.give_back(connection)
        return replies

    def close(self) -> None:
        self._pool.close()

    def _read_reply(self, connection: Any, waits: int = 1) -> Any:
        try:
            return connection.read_response(disconnect_on_error=False)
        except exceptions.ResponseError as error:
            return error
        except exceptions.TimeoutError:
            # Over TLS, the time that a thread waits for its turn to run counts as waiting too.
            if connection.is_readable(0) or self._pool.may_wait_again(waits):
                return self._read_reply(connection, waits + 1)
            raise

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
