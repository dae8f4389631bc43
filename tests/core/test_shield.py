"""The flood shield's own memory. Its use is in tests/engine/test_shield.py."""

from django_ratelimit_guard.core.counters import Verdict
from django_ratelimit_guard.core.shield import MAX_CLIENTS, REFUSALS_TO_RAISE, Shield
from tests.stores.helpers import START, check


def test_memory_is_bounded():
    shield, refusal = Shield(), Verdict(60_000, 5, START + 60_000, False)
    for client in range(MAX_CLIENTS + 500):
        claim = check(client)
        for _ in range(REFUSALS_TO_RAISE):
            shield.remember([(claim, refusal)], None, "store", START)
        assert shield.answer([claim], lambda: None, START)
        assert max(len(shield.refusals), len(shield.owed)) <= MAX_CLIENTS
