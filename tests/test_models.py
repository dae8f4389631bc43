"""The models and their migrations."""

import pytest
from django.db import connections
from django.db.migrations.executor import MigrationExecutor
from django.urls import path

from django_ratelimit_guard import Limit, ratelimit, unlock
from django_ratelimit_guard.models import AuditEntry, Counter
from tests.operations.helpers import AUDIT, COUNTERS, OVERVIEW, hit, rows, run, text, view
from tests.released.scenes import recorded
from tests.released.test_stored import insert
from tests.support.tables import migrate

APP = "django_ratelimit_guard"
pytestmark = pytest.mark.stores("sqlite", slow=["postgres", "mariadb"])


@pytest.fixture
def unmigrated(store, settings):
    """The alias of a database whose tables are as version 0.1.0 made them."""
    alias = settings.RATELIMIT_GUARD["DATABASE"]
    for target in (None, "0001_initial"):
        MigrationExecutor(connections[alias]).migrate([(APP, target)])
    yield alias
    migrate(alias)


def test_the_migration_matches_the_models():
    assert "No changes" in run("makemigrations", APP, "--check", "--dry-run")


def test_a_released_site_migrates_with_all_its_rows(unmigrated, configure, clock):
    configure(AUDIT="off")
    limits = [Limit("2/h", name=each, algorithm=each) for each in ("fixed", "sliding")]
    for limit in limits:
        hit(limit, "192.0.2.1", 3)
    insert(unmigrated, "auditentry", recorded("audit"))

    def contents():
        counters = Counter.objects.using(unmigrated).order_by("key").values()
        entries = AuditEntry.objects.using(unmigrated).order_by("id")
        return list(counters), list(entries.values(*recorded("audit")[0]))

    before = contents()
    migrate(unmigrated)
    assert contents() == before
    assert [len(each) for each in before] == [2, len(recorded("audit"))]
    assert not any(limit.hit("192.0.2.1") for limit in limits)


def test_a_site_that_has_not_migrated_still_limits_and_unlocks(
    unmigrated, clock, serve, client, admin_client, atomic_requests, caplog
):
    serve(path("x/", ratelimit("2/h")(view)))
    assert [client.get("/x/").status_code for _ in range(4)] == [200, 200, 429, 429]
    assert "manage.py migrate" in caplog.text
    assert "Blocked" in rows(admin_client.get(COUNTERS))[0]
    for url in (OVERVIEW, AUDIT):
        assert "manage.py migrate" in text(admin_client.get(url))
    assert unlock("127.0.0.1") == 1
    assert client.get("/x/").status_code == 200
