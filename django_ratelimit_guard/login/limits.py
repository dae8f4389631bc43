"""The two kinds of Limit that the guards count with."""

from typing import Any
from weakref import WeakValueDictionary

from ..serving.limits import Limit, RateSpec


class GuardLimit(Limit):
    """A limit of one of our own guards. `traits` are fields of its Policy, such as `quiet`."""

    def __init__(
        self, rate: RateSpec, key: Any, *, traits: dict[str, bool] | None = None, **options: Any
    ) -> None:
        super().__init__(rate, key, **options)
        self.traits = {"is_guard": True, **(traits or {})}


class Memo(Limit):
    """A limit that refuses nothing. Its counter only remembers that something has happened."""

    named = WeakValueDictionary()  # Apart from the others, so that nobody is offered an override.
