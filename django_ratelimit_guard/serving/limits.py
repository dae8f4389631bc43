"""Limit: a rate and a key."""

import hashlib
from base64 import b32hexencode
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple
from weakref import WeakSet

from asgiref.sync import sync_to_async
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest

from ..clients.address import client_ip, is_exempt
from ..clients.keys import Key, KeyLike, Part
from ..conf import get_config, on_reset
from ..core.algorithms import MAX_BUCKET
from ..core.callables import require_sync
from ..core.choices import ALGORITHMS, TOKEN_BUCKET, choose
from ..core.counters import Check, Policy
from ..core.decisions import UNLIMITED, Decision
from ..core.exceptions import UncountableBody
from ..core.labels import MAX_LABEL, printable
from ..core.rates import MAX_NUMBER, Duration, Rate, RateLike, is_whole, parse_lockout, parse_rate
from ..engine.engine import get_engine
from .state import last_state

RateSpec = RateLike | Callable[[Any], RateLike | None]
# A request, or the key's value.
Who = HttpRequest | str | int | tuple[str | int, ...]

MAX_NAME = 100


class Scope(NamedTuple):
    """Where an unnamed limit is used, which is what keeps its counters apart."""

    identity: str
    title: str


NO_SCOPE = Scope("", "")


# Named limits with a function in their key, which a system check compares with each other.
limits_with_key_functions: "WeakSet[Limit]" = WeakSet()


class Limit:
    traits: dict[str, bool] = {}  # Further fields of the Policy, which only our own guards set.

    def __init__(
        self,
        rate: RateSpec,
        key: KeyLike = "ip",
        *,
        name: str | None = None,
        algorithm: str | None = None,
        burst: int | None = None,
        cost: int | Callable[[Any], int] = 1,
        lockout: Duration | Sequence[Duration] | None = None,
        shadow: bool = False,
        clear_on_success: bool = False,
        mask: bool | None = None,
    ) -> None:
        if name is not None and not (
            isinstance(name, str) and name.isprintable() and 0 < len(name.strip()) <= MAX_NAME
        ):
            raise ImproperlyConfigured(f"The name {name!r} must be 1 to {MAX_NAME} characters.")
        if burst is not None and not is_whole(burst, 1, MAX_NUMBER):
            raise ImproperlyConfigured(f"burst={burst!r} must be a whole number, 1 or more.")
        if not callable(cost) and not is_whole(cost):
            raise ImproperlyConfigured(f"cost={cost!r} must be a whole number, 0 or more.")
        for what, value in (("A rate", rate), ("A cost", cost)):
            if callable(value):
                require_sync(what, value)

        self.rate = rate if callable(rate) else parse_rate(rate)
        self.key = Key(key, mask)
        self.name = name and name.strip()
        self.algorithm = (
            None if algorithm is None else choose("an algorithm", algorithm, ALGORITHMS)
        )
        self.burst, self.cost, self.lockouts = burst, cost, parse_lockout(lockout)
        self.shadow, self.clear_on_success = bool(shadow), bool(clear_on_success)
        self.may_block = self.key.may_block or callable(rate) or callable(cost)
        self._is_by_address = self.key.identity == "ip" and not self.may_block
        if self.algorithm:
            self.validate(self.algorithm, self.rate)
        if self.name and self.key.functions:
            limits_with_key_functions.add(self)

    def __repr__(self) -> str:
        rate = self.rate if callable(self.rate) else "{}/{}s".format(*self.rate)
        return f"Limit({rate!r}, key={self.key.identity!r}, name={self.name!r})"

    def hit(self, who: Who, cost: int | None = None) -> Decision:
        """Charge, whether or not this request has been charged before."""
        if (check := self._check_of(who, cost)) is None:
            return UNLIMITED
        return get_engine().hit([check], _request(who), last_state(who))

    async def ahit(self, who: Who, cost: int | None = None) -> Decision:
        if (check := await self._acheck_of(who, cost)) is None:
            return UNLIMITED
        return await get_engine().ahit([check], _request(who), last_state(who))

    def peek(self, who: Who) -> Decision:
        """Whether one hit would pass. Nothing is written."""
        if (check := self._check_of(who, self._cost_to_peek(who))) is None:
            return UNLIMITED
        return get_engine().peek([check], last_state(who))

    async def apeek(self, who: Who) -> Decision:
        if (check := await self._acheck_of(who, self._cost_to_peek(who))) is None:
            return UNLIMITED
        return await get_engine().apeek([check], last_state(who))

    def reset(self, who: Who) -> None:
        """Empty the counter, and end its lockout."""
        if check := self._check_of(who, 0):
            get_engine().reset([check.key], last_state(who))

    async def areset(self, who: Who) -> None:
        await sync_to_async(self.reset)(who)

    def _cost_to_peek(self, who: Who) -> int | None:
        return 1 if callable(self.cost) and not hasattr(who, "META") else None

    async def _acheck_of(self, who: Who, cost: int | None) -> Check | None:
        if self.may_block and hasattr(who, "META"):
            return await sync_to_async(self._check_of)(who, cost)
        return self._check_of(who, cost)

    def _check_of(self, who: Any, cost: int | None) -> Check | None:
        if self.name is None:
            raise ImproperlyConfigured(f"{self!r} needs a name= to be used outside a view.")
        if hasattr(who, "META"):
            return None if is_exempt(who) else self.check(who, NO_SCOPE, 0, cost)
        if callable(self.rate) or (cost is None and callable(self.cost)):
            raise TypeError(f"{self!r} picks its rate or cost per request, so it needs a request.")
        values = who if isinstance(who, tuple) else (who,)
        # str(user) is the username, and would not reach the counter that the user's requests do.
        if any(hasattr(value, "pk") for value in values):
            raise TypeError(f"{who!r} is no key value. Give a request, or a value such as user.pk.")
        return None if is_exempt(None) else self.check_values(values, None, cost)

    def check(
        self, request: HttpRequest, scope: Scope, position: int, cost: int | None = None
    ) -> Check | None:
        """This request's claim on its counter, or None if the limit doesn't apply."""
        if self._is_by_address and cost is None:
            return _check_by_address(self, scope, position, client_ip(request))
        rate = self.rate
        if callable(rate):
            if (chosen := rate(request)) is None:
                return None
            rate = parse_rate(chosen)
        try:
            client = self.key.read(request)
        except UncountableBody:
            if self.shadow:  # A shadow limit refuses nothing, not even such a body.
                return None
            raise
        if client is None:
            return None
        return self._claim(_policy(self, rate, scope, position), client, request, cost)

    def check_values(
        self, values: Sequence[object], request: HttpRequest | None, cost: int | None = None
    ) -> Check:
        """The claim of a named limit on these values. An empty one is the request's address."""
        policy = _policy(self, self.rate, NO_SCOPE, 0)
        return self._claim(policy, self.key.parse(values, request), request, cost)

    def check_part(self, part: Part, request: HttpRequest, scope: Scope) -> Check:
        """The claim on a value that the caller has read from the request."""
        policy = _policy(self, self.rate, scope, 0)
        return self._claim(policy, self.key.seal([part], request), request, None)

    def _claim(
        self, policy: Policy, client: tuple[str, str], request: HttpRequest | None, cost: Any
    ) -> Check:
        if cost is None:
            cost = self.cost(request) if callable(self.cost) else self.cost
        if cost != 1 or not isinstance(cost, int):
            if not isinstance(cost, int) or cost < 0:
                raise ValueError(f"The cost {cost!r} must be a whole number, 0 or more.")
            cost = min(cost, policy.capacity + 1)  # A store holds a cost in four bytes.
        return Check(policy.key_prefix + client[0], client[1], cost, policy)

    def validate(self, algorithm: str, rate: object) -> None:
        """Check the options that depend on the algorithm, which the settings may choose."""
        if algorithm != TOKEN_BUCKET:
            if self.burst:
                raise ImproperlyConfigured(
                    f"burst={self.burst} does nothing on a {algorithm} window. "
                    "Add algorithm='token_bucket'."
                )
        elif isinstance(rate, Rate) and (self.burst or rate[0]) * rate[1] * 1000 > MAX_BUCKET:
            raise ImproperlyConfigured(
                f"{self!r} is too large for a token bucket: its capacity times its period in "
                f"seconds may be {MAX_BUCKET // 1000:,} at most. Use a shorter period."
            )


class GuardLimit(Limit):
    """A limit of one of our own guards. `traits` are fields of its Policy, such as `quiet`."""

    def __init__(
        self, rate: RateSpec, key: Any, *, traits: dict[str, bool] | None = None, **options: Any
    ) -> None:
        super().__init__(rate, key, **options)
        self.traits = {"is_guard": True, **(traits or {})}


def _request(who: Any) -> HttpRequest | None:
    return who if hasattr(who, "META") else None


def public_name(digest: str) -> str:
    """What clients see of an unnamed limit."""
    return f"limit-{digest[:6]}"


@lru_cache(maxsize=8192)
def _policy(limit: Limit, rate: Rate, scope: Scope, position: int) -> Policy:
    config = get_config()
    algorithm = limit.algorithm or config.algorithm
    limit.validate(algorithm, rate)
    owner = limit.name or (scope.identity, position)
    # The prefix is hashed in as well, because MySQL's keys don't tell "Site" from "site".
    identity = config.prefix, owner, limit.key.identity, rate.seconds, algorithm
    # Nine letters hold 45 bits, and let the usual key fit one of Redis's 32-byte allocations.
    digest = b32hexencode(hashlib.sha256(ascii(identity).encode()).digest())[:9].decode().lower()
    return Policy(
        title=printable(limit.name or scope.title, MAX_LABEL),
        algorithm=algorithm,
        number=rate.number,
        capacity=rate.number and (limit.burst or rate.number),
        period=rate.seconds * 1000,
        shadow=limit.shadow,
        cost=1 if callable(limit.cost) else min(limit.cost, MAX_NUMBER) or 1,
        name=limit.name or public_name(digest),
        key_prefix=f"{config.prefix}:{digest}",
        lockouts=tuple(seconds * 1000 for seconds in limit.lockouts),
        clear_on_success=limit.clear_on_success,
        **limit.traits,
    )


@lru_cache(maxsize=4096)
def _check_by_address(limit: Limit, scope: Scope, position: int, address: str) -> Check:
    """Spare a returning client the hashing. Other values may be long or secret, so aren't kept."""
    policy = _policy(limit, limit.rate, scope, position)
    return limit._claim(policy, limit.key.parse([address], None), None, None)


on_reset(_policy.cache_clear)
on_reset(_check_by_address.cache_clear)
