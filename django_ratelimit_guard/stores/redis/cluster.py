"""Routing a key to its node of a Redis Cluster.

docs/stores.md says why redis-py's own cluster client is not used.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from redis import exceptions
from redis.connection import DefaultParser
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from ...core.bridge import run
from .node import Command, Node, Script
from .pool import NoConnection

Address = tuple[str, int]

_MAX_REDIRECTS = 5


class _RedirectParser(DefaultParser):  # type: ignore[misc,valid-type]
    """redis-py 5 tells redirects from other errors only in its cluster client."""

    EXCEPTION_CLASSES = {
        **DefaultParser.EXCEPTION_CLASSES,
        "ASK": exceptions.AskError,
        "MOVED": exceptions.MovedError,
    }


class Cluster:
    def __init__(self, make_connection: Callable[..., Any], seed: Address, timeout: float) -> None:
        self._make_connection = partial(make_connection, parser_class=_RedirectParser)
        self._timeout = timeout
        self._nodes: dict[Address, Node] = {}
        self._informants = [seed]  # Whom to ask for the layout, in this order.
        self._owners: list[Address] = []  # By slot. Empty when it has to be asked for.

    def primaries(self) -> list[Node]:
        return [self._node(address) for address in set(run(self._learn_layout(False)))]

    async def call(self, command: Command, is_async: bool, script: Script | None = None) -> Any:
        """Send a command with one key. A redirect proves that it didn't run."""
        slot = _slot(command)
        owners = self._owners or await self._learn_layout(is_async)
        address, asking = owners[slot], False
        for _ in range(_MAX_REDIRECTS):
            try:
                return await self._node(address).call(command, is_async, script, asking)
            except exceptions.AskError as redirect:
                address = redirect.host or address[0], redirect.port
                asking = not isinstance(redirect, exceptions.MovedError)
                if not asking:
                    owners[slot] = address
            except exceptions.RedisError:
                self._distrust(address)
                raise
        raise exceptions.ClusterError("The cluster keeps redirecting")

    async def exchange(self, commands: Sequence[Command], is_async: bool) -> list[Any]:
        """Send commands of one key each, in one round trip for each node, as Node.exchange does."""
        owners = self._owners or await self._learn_layout(is_async)
        positions: dict[Address, list[int]] = {}
        for position, command in enumerate(commands):
            positions.setdefault(owners[_slot(command)], []).append(position)
        replies: dict[int, Any] = {}
        for address, mine in positions.items():
            try:
                answers = await self._node(address).exchange([commands[i] for i in mine], is_async)
            except exceptions.RedisError:
                self._distrust(address)
                raise
            replies.update(zip(mine, answers, strict=True))
        return [replies[position] for position in range(len(commands))]

    def close(self) -> None:
        for node in list(self._nodes.values()):
            node.close()

    async def _learn_layout(self, is_async: bool) -> list[Address]:
        # We try one node, so that a request waits for one timeout. The next request tries another.
        informant = self._informants[0]
        try:
            ranges = await self._node(informant).call((b"CLUSTER", b"SLOTS"), is_async)
        except exceptions.RedisError as error:
            self._distrust(informant)
            raise NoConnection(f"The cluster's layout is unknown: {error}") from error
        owners, known = [informant] * REDIS_CLUSTER_HASH_SLOTS, list(self._informants)
        for first, last, *servers in ranges:
            places = [(host.decode() if host else informant[0], port) for host, port, *_ in servers]
            owners[first : last + 1] = [places[0]] * (last + 1 - first)
            known += places
        self._owners, self._informants = owners, list(dict.fromkeys(known))
        return owners

    def _distrust(self, address: Address) -> None:
        """Learn the layout again before the next call, and ask this node last."""
        self._informants = sorted(self._informants, key=lambda each: each == address)
        self._owners = []

    def _node(self, address: Address) -> Node:
        if address not in self._nodes:
            make = partial(self._make_connection, host=address[0], port=address[1])
            self._nodes.setdefault(address, Node(make, self._timeout))  # Threads may race here.
        return self._nodes[address]


def _slot(command: Command) -> int:
    return key_slot(command[3 if command[0] == b"EVALSHA" else 1].encode())
