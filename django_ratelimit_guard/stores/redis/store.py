"""The Redis store: one script call decides all limits of a rule."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from redis import exceptions

from ...conf import Config
from ...core.bridge import run
from ...core.counters import Amendment, Check, Record, State, Verdict
from ...core.exceptions import StoreError
from ..base import Query, Store
from ..packing import unpack_record, unpack_state
from .node import Command, Script
from .scripts import AMEND, HIT, amend_command, hit_command, to_verdicts
from .servers import open_server

_SCAN_COUNT = 2000
_BATCH = 250
_FAILURES = (exceptions.RedisError, exceptions.ClusterError, OSError)
_FIXES = {
    "password|authentication|WRONGPASS|NOAUTH": "Check the user and password in {source}.",
    "NOPERM|permissions|can't run|can't access": (
        "Give the user in {source} these rights: ~{prefix}:* +evalsha +eval +get +set +mget +del "
        "+scan +select, and on a cluster +cluster|slots +asking."
    ),
    "DB index|cluster mode|cluster support": "Check the database number and scheme in {source}.",
    "MOVED|CROSSSLOT|same slot": "This is a Redis Cluster: use a redis+cluster:// REDIS_URL.",
    "SSL|certificate": "Check the TLS options in {source}.",
}


class RedisStore(Store):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._server = open_server(config)
        self._source = "REDIS_URL" if config.redis_url else f"CACHES[{config.redis_cache!r}]"

    async def hit(self, checks: Sequence[Check], now: int, is_async: bool) -> list[Verdict]:
        if self._server.spans_slots and len(checks) > 1:
            return await self._hit_in_turn(checks, now, is_async)
        try:
            reply = await self._server.call(hit_command(checks, now), is_async, HIT)
        except _FAILURES as error:
            raise self._explain(error) from error
        return to_verdicts(reply)

    async def _hit_in_turn(
        self, checks: Sequence[Check], now: int, is_async: bool
    ) -> list[Verdict]:
        """On a cluster the keys lie apart. This may refuse early, and never admits too many."""
        verdicts = [(await self.hit([check], now, is_async))[0] for check in checks]
        pairs = list(zip(checks, verdicts, strict=True))
        if any(verdict.wait and not check.policy.shadow for check, verdict in pairs):
            refunds = [Amendment(check, v.ends) for check, v in pairs if check.cost and not v.wait]
            await self._amend(refunds, now, is_async)
        return verdicts

    def amend(self, amendments: Sequence[Amendment], now: int) -> None:
        run(self._amend(amendments, now, False))

    async def _amend(self, amendments: Sequence[Amendment], now: int, is_async: bool) -> None:
        for batch in self._together(amendments):
            await self._call(self._server, amend_command(batch, now), is_async, AMEND)

    def read(self, keys: Sequence[str]) -> list[State]:
        return run(self._read(keys, False))

    async def _read(self, keys: Sequence[str], is_async: bool) -> list[State]:
        return [unpack_state(value) for value in await self._get(keys, is_async)]

    def clear(self, keys: Sequence[str]) -> None:
        for batch in self._together(keys):
            run(self._call(self._server, (b"DEL", *batch), False))

    def scan(self, query: Query, now: int) -> Iterator[list[Record]]:
        is_wanted = re.compile("|".join(query.parts)).search
        try:
            primaries = self._server.primaries()
        except _FAILURES as error:
            raise self._explain(error) from error
        for node in primaries:
            cursor = None
            while cursor != b"0":
                command = (b"SCAN", cursor or 0, "MATCH", f"{self.prefix}:*", "COUNT", _SCAN_COUNT)
                cursor, found = run(self._call(node, command, False))
                keys = [key.decode("latin-1") for key in found]
                keys = [key for key in keys if is_wanted(key) and self.is_ours(key)]
                for start in range(0, len(keys) or 1, _BATCH):
                    batch = keys[start : start + _BATCH]
                    values = zip(batch, run(self._get(batch, False)), strict=True)
                    yield [unpack_record(key, value) for key, value in values if value]

    def close(self) -> None:
        self._server.close()

    async def _get(self, keys: Sequence[str], is_async: bool) -> list[bytes | None]:
        values = []
        for batch in self._together(keys):
            values += await self._call(self._server, (b"MGET", *batch), is_async)
        return values

    def _together(self, items: Sequence[Any]) -> list[Sequence[Any]]:
        """The groups that one command may name."""
        size = 1 if self._server.spans_slots else _BATCH
        return [items[start : start + size] for start in range(0, len(items), size)]

    async def _call(self, server: Any, command: Command, is_async: bool, *script: Script) -> Any:
        try:
            return await server.call(command, is_async, *script)
        except _FAILURES as error:
            raise self._explain(error) from error

    def _explain(self, error: Exception) -> StoreError:
        cause = f"{type(error).__name__}: {error}"
        fix = next((fix for words, fix in _FIXES.items() if re.search(words, cause, re.I)), "")
        fix = fix.format(source=self._source, prefix=self.prefix)
        return StoreError(f"Redis failed with {cause}", fix)
