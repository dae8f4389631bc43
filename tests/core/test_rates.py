"""Rates, as people write them."""

import re
from datetime import timedelta

import pytest
from django.core.exceptions import ImproperlyConfigured

from django_ratelimit_guard import Limit, ratelimit


@pytest.mark.parametrize(
    ("rate", "number", "seconds"),
    [
        ("5/m", 5, 60),
        ("5/15m", 5, 900),
        ("5/300", 5, 300),
        ("3/hour", 3, 3600),
        ("5 per 15 minutes", 5, 900),
        (" 5 / 15 MIN ", 5, 900),
        ("7 PER Second", 7, 1),
        ("2/days", 2, 86_400),
        ("5/H", 5, 3600),
        ("5/week", 5, 604_800),
        ((5, 900), 5, 900),
        ((5, timedelta(minutes=15)), 5, 900),
    ],
)
def test_rate_spellings(rate, number, seconds):
    decision = Limit(rate, name="n").hit("x")
    assert (decision.limit, decision.window) == (number, seconds)


@pytest.mark.parametrize(
    "rate",
    [
        *[
            "5/fortnight",
            "-1/m",
            "5/0s",
            "5.5/m",
            "",
            "5",
            "5/",
            "/m",
            "5/ms",
            "5/2months",
            "5/1.5h",
        ],
        *["5/m,10/h", "٥/m", "9" * 30 + "/m", "1/9999w", None, 5, (5,), (5, 0), (True, 60)],
        *[(5.0, 60), (5, timedelta(milliseconds=1500))],
    ],
    ids=repr,
)
def test_a_bad_rate_is_quoted_where_the_limit_is_built(rate):
    with pytest.raises(ImproperlyConfigured, match=re.escape(repr(rate))):
        ratelimit(rate)
