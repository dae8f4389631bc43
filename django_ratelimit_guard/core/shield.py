"""The flood shield: a client that keeps being refused is answered from memory for a moment."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from threading import Lock
from typing import Generic, TypeVar

from .algorithms import never_fits
from .counters import Amendment, Check, Verdict

REFUSALS_TO_RAISE = 20
SECOND = 1000
MAX_CLIENTS = 4096

Source = TypeVar("Source")

# The verdict on a counter that memory doesn't know to refuse.
_UNKNOWN = Verdict(0, 0, 0, False)
_terms = attrgetter("number", "capacity", "shadow", "lockouts")


@dataclass(slots=True)
class _Refusal(Generic[Source]):
    """A store's latest refusal on one counter."""

    check: Check
    batch: Sequence[str]  # The keys that were decided with it.
    sender: object
    source: Source
    used: int
    at: int
    until: int
    counting_since: int
    recent: int  # Refusals since then.
    shielded: bool
    repeats: int = 0  # Answers from memory.


class Shield(Generic[Source]):
    def __init__(self) -> None:
        self.refusals: dict[str, _Refusal[Source]] = {}
        # Answers from memory that their store hasn't been told of.
        self.owed: dict[str, tuple[Source, Check, int]] = {}
        self.raised_until = 0  # After this, nobody is answered from memory.
        self._lock = Lock()

    def remember(
        self, outcomes: Sequence[tuple[Check, Verdict]], sender: object, source: Source, now: int
    ) -> None:
        batch = [check.key for check, _ in outcomes]
        for check, (wait, used, _, _) in outcomes:
            if wait and not check.policy.challenge:
                since, recent = self._count(check, now)
                shielded = recent >= REFUSALS_TO_RAISE and not check.policy.shadow
                if shielded:
                    self.raised_until = now + SECOND
                self.refusals[check.key] = _Refusal(
                    check, batch, sender, source, used, now, now + wait, since, recent, shielded
                )

    def _count(self, check: Check, now: int) -> tuple[int, int]:
        """Since when refusals on this counter are being counted, and how many there are now."""
        since, recent = now, 1
        if last := self.refusals.get(check.key):
            if 0 <= now - last.at < 2 * SECOND:
                recent += last.repeats  # Answers from memory count, so a flood stays shielded.
            if 0 <= now - last.counting_since < SECOND:
                since, recent = last.counting_since, recent + last.recent
        elif len(self.refusals) >= MAX_CLIENTS:
            self.refusals.clear()  # A client that is flooding will be remembered again at once.
        return since, recent

    def answer(
        self, checks: Sequence[Check], sender: Callable[[], object], now: int
    ) -> tuple[Source, list[tuple[Check, Verdict]]] | None:
        """The refusals for this batch and their source, or None if a store must decide."""
        standing, source = [], None
        for check in checks:
            known = self.refusals.get(check.key)
            if known and known.at <= now < known.until and _alike(known.check, check):
                standing.append((check, known))
                # We answer only the same client, as another may have a longer wait elsewhere.
                if (known.shielded and now - known.at < SECOND) and (
                    known.batch == [each.key for each in checks]
                    or (known.sender is not None and known.sender == sender())
                ):
                    source = known.source
        if source is None:
            return None
        answers = dict.fromkeys(checks, _UNKNOWN)
        for check, known in standing:
            known.repeats += 1
            self._owe(known.source, check, 1)
            # A request that can never fit is told one period each time.
            wait = max(known.until - now, check.policy.period if never_fits(check) else 0)
            answers[check] = Verdict(wait, known.used, known.until, False)
        return source, list(answers.items())

    def _owe(self, source: Source, check: Check, refusals: int) -> None:
        with self._lock:
            if earlier := self.owed.get(check.key):
                refusals += earlier[2]
            if earlier or len(self.owed) < MAX_CLIENTS:
                self.owed[check.key] = source, check, refusals

    def collect(self, keys: Iterable[str]) -> list[tuple[Source, Amendment]]:
        """Hand over what is owed on these counters."""
        with self._lock:
            owed = [self.owed.pop(key) for key in keys if key in self.owed]
        return [(source, Amendment(check, refusals=count)) for source, check, count in owed]

    def lower(self, keys: Iterable[str]) -> None:
        for key in keys:
            self.refusals.pop(key, None)


def _alike(one: Check, other: Check) -> bool:
    """Whether two checks of one counter would get the same answer from the store."""
    return one.cost == other.cost and (
        one.policy is other.policy or _terms(one.policy) == _terms(other.policy)
    )
