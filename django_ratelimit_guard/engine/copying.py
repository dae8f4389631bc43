"""Keeping the fallback's copies of the counters fresh, so that an outage starts from them.

Writing each verdict to the local file would nearly double the cost of a request. So a process keeps
the latest verdicts in memory, and writes at once only the rare ones that matter most.
"""

from collections.abc import Iterable, Iterator, Sequence

from ..core.counters import EMPTY, Amendment, Check, Verdict
from ..core.estimates import Reading
from ..stores.fallback import FallbackStore
from .clock import clock

# A process remembers at least this many counters, and at most twice as many.
MAX_READINGS = 5000
_BATCH = 100


class Copier:
    """Every method that writes raises StoreError if the local file fails."""

    def __init__(self, fallback: FallbackStore) -> None:
        self._fallback = fallback
        # When the recent readings are full they replace the older, so active clients stay.
        self._recent: dict[str, Reading] = {}
        self._older: dict[str, Reading] = {}

    def remember(self, checks: Sequence[Check], verdicts: list[Verdict], now: int) -> bool:
        """Note the store's verdicts, and tell whether any of them should reach the file."""
        if len(self._recent) >= MAX_READINGS:
            self._older, self._recent = self._recent, {}
        matters = False
        for check, verdict in zip(checks, verdicts):  # noqa: B905
            key, _, cost, policy = check
            self._recent[key] = check, verdict, now
            if verdict.wait or policy.is_guard or verdict.used + cost > policy.capacity:
                matters = True
        return matters

    def is_urgent(self, checks: Sequence[Check], verdicts: list[Verdict]) -> bool:
        """Whether verdicts that matter must reach the file before the request goes on."""
        pairs = list(zip(checks, verdicts, strict=True))
        if any(verdict.wait and not check.policy.shadow for check, verdict in pairs):
            # A verdict that passed includes its cost, but a refused batch was charged nothing.
            for check, verdict in pairs:
                if not verdict.wait:
                    self._lower(check)
            return any(verdict.newly_blocked for verdict in verdicts)
        return any(check.policy.is_guard for check in checks)

    def holds(self, keys: Iterable[str]) -> bool:
        return any(key in self._recent or key in self._older for key in keys)

    def write(self, keys: Sequence[str]) -> None:
        for start in range(0, len(keys), _BATCH):
            if self.holds(batch := keys[start : start + _BATCH]):
                self._fallback.adopt(self._take(batch), clock())

    def write_all(self) -> None:
        self.write([*self._older, *self._recent])

    def write_spent(self) -> None:
        """Write the counters that have no room for another hit."""
        readings = (self._older | self._recent).values()
        self.write([c.key for c, v, _ in readings if v.wait or v.used + c.cost > c.policy.capacity])

    def refunded(self, refunds: Sequence[Amendment], owed: bool) -> None:
        """Follow refunds of the store's hits. They are `owed` if the store didn't get them."""
        fallback, keys = self._fallback, [refund.check.key for refund in refunds]
        if owed or (fallback.is_in_use() and set(fallback.read(keys)) != {EMPTY}):
            self.write(keys)
            fallback.copy_refunds(refunds, clock(), owed)
        else:
            for refund in refunds:
                self._lower(refund.check)

    def forget(self, keys: Iterable[str]) -> None:
        list(self._take(keys))

    def _lower(self, check: Check) -> None:
        """Take a check's cost off its counter's reading, if that is still in memory."""
        for known, verdict, at in self._take([check.key]):
            lowered = verdict._replace(used=max(0, verdict.used - check.cost))
            self._recent[check.key] = known, lowered, at

    def _take(self, keys: Iterable[str]) -> Iterator[Reading]:
        """This is lazy, so a reading leaves memory only once the file is locked to receive it."""
        for key in keys:
            older = self._older.pop(key, None)
            if reading := self._recent.pop(key, older):
                yield reading
