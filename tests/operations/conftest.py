import pytest

from django_ratelimit_guard.admin import changelist, counters


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """So that a busy machine causes no partial result."""
    monkeypatch.setattr(counters, "ADVICE_BUDGET", 60)
    for budget in ("LIST_BUDGET", "SEARCH_BUDGET", "GLANCE_BUDGET"):
        monkeypatch.setattr(changelist, budget, 60)


@pytest.fixture
def alice(django_user_model):
    return django_user_model.objects.create_user("alice", "alice@example.com", "correct")
