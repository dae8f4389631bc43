"""Calendar months in UTC, each starting on its anchor day."""

from calendar import monthrange, timegm
from functools import lru_cache
from time import gmtime

_DAY = 86_400_000


def month_around(now: int, anchor: int) -> tuple[int, int]:
    """When the month that holds this moment starts and ends, in milliseconds since the epoch."""
    return _month_around_day(now // _DAY, anchor)


@lru_cache(maxsize=256)
def _month_around_day(day: int, anchor: int) -> tuple[int, int]:
    date = gmtime(day * 86_400)
    months = date.tm_year * 12 + date.tm_mon - 1
    if day * _DAY < _start(months, anchor):
        months -= 1
    return _start(months, anchor), _start(months + 1, anchor)


def _start(months: int, anchor: int) -> int:
    year, month = months // 12, months % 12 + 1
    _, last_day = monthrange(year, month)
    return timegm((year, month, min(anchor, last_day), 0, 0, 0)) * 1000
