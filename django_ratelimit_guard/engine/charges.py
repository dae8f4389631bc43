"""What a store's verdicts come to: a Decision, and the Charge that can give its hits back."""

from collections.abc import Callable, Collection, Iterable, Sequence
from weakref import ref

from ..core.counters import Amendment, Check, Policy, Verdict
from ..core.decisions import Decision, assemble
from ..stores.base import Store
from .outages import Caller

Outcomes = Sequence[tuple[Check, Verdict]]
GiveBack = Callable[[Store, list[Amendment], list[str], Caller | None], None]


class Charge:
    """The hits of one allowed call, until each is given back."""

    __slots__ = ("_caller", "_give_back", "_store", "held")

    def __init__(
        self, give_back: GiveBack, store: Store, held: Outcomes, caller: Caller | None
    ) -> None:
        self._give_back, self._store, self.held = give_back, store, held
        # The caller holds this charge, so a strong reference would leave a cycle to collect.
        self._caller = caller and ref(caller)

    def refund(self) -> None:
        self._release(self.held, ())

    def refund_success(self, checks: Iterable[Check]) -> None:
        """Refund the hits on these counters, or empty those that have clear_on_success."""
        clears = {check.key: check.policy.clear_on_success for check in checks}
        outcomes = [outcome for outcome in self.held if outcome[0].key in clears]
        self._release(outcomes, [key for key in clears if clears[key]])

    def _release(self, outcomes: Outcomes, clears: Collection[str]) -> None:
        outcomes = [outcome for outcome in outcomes if outcome[0].policy.refundable]
        self.held = [outcome for outcome in self.held if outcome not in outcomes]
        clear = [check.key for check, _ in outcomes if check.key in clears]
        refunds = [
            Amendment(check, verdict.ends)
            for check, verdict in outcomes
            if check.cost and not verdict.wait and check.key not in clears
        ]
        if refunds or clear:
            self._give_back(self._store, refunds, clear, self._caller() if self._caller else None)


def to_decision(outcomes: Outcomes, now: int, degraded: bool, *charges: Charge) -> Decision:
    """Report the limit with the longest wait, or when allowed the one with the least remaining."""
    strictest = None
    shown: tuple[Policy, ...] = ()
    for check, (wait, used, ends, _) in outcomes:
        policy = check.policy
        if not policy.shadow and (wait or not policy.quiet):
            # A block outranks a challenge, since solving that would get the client nowhere.
            rank = wait > 0 and not policy.challenge, wait, used - policy.capacity, ends
            if strictest is None or rank > strictest[0]:
                strictest = rank, check
            if not policy.challenge:
                shown += (policy,)
    if strictest is None:
        return Decision(True, degraded=degraded, _charges=charges)
    (_, wait, excess, ends), (_, _, cost, policy) = strictest
    resets = now + wait if wait else ends if ends > now else now
    is_locked_out = wait and (policy.lockouts or excess + cost <= 0)
    return assemble(
        {
            "allowed": not wait,
            "name": policy.name,
            "limit": policy.capacity,
            "window": policy.period // 1000,
            "remaining": 0 if excess >= 0 or is_locked_out else -excess,
            "retry_after": -(-wait // 1000),
            "reset_after": -((now - resets) // 1000),
            "degraded": degraded,
            "_reset_at": -(-resets // 1000),
            "_charges": () if wait else charges,
            "_policies": shown,
            "_violated": _violated(outcomes, policy.challenge) if wait else (),
        }
    )


def _violated(outcomes: Outcomes, challenge: bool) -> tuple[Policy, ...]:
    refusing = (check.policy for check, verdict in outcomes if verdict.wait)
    return tuple(each for each in refusing if not each.shadow and each.challenge == challenge)
