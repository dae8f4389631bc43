import pytest

from django_ratelimit_guard.admin import counters


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """So that a busy machine causes no partial result."""
    for budget in ("LIST_BUDGET", "SEARCH_BUDGET", "ADVICE_BUDGET"):
        monkeypatch.setattr(counters, budget, 60)


@pytest.fixture
def alice(django_user_model):
    return django_user_model.objects.create_user("alice", "alice@example.com", "correct")
