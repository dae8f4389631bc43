"""What the released code stored opens whole, and goes on counting."""

import pickle
import sqlite3
from contextlib import closing

import pytest
from django.db import connections
from django.http import HttpResponse
from django.urls import path

from django_ratelimit_guard import Decision, RateLimitExceeded, ratelimit, unlock
from django_ratelimit_guard.models import AuditEntry
from tests.released import scenes
from tests.released.scenes import recorded


def insert(alias, table, rows):
    """With the released columns alone, as an old worker does during a deploy."""
    connection = connections[alias]
    columns = ", ".join(map(connection.ops.quote_name, rows[0]))
    values = ", ".join(["%s"] * len(rows[0]))
    with connection.cursor() as cursor:
        cursor.executemany(
            f"INSERT INTO django_ratelimit_guard_{table} ({columns}) VALUES ({values})",
            [list(row.values()) for row in rows],
        )


@pytest.fixture
def released(store, clock, configure, settings, request, tmp_path):
    """Puts the recorded counters into the store."""
    record = recorded(scenes.counters_file(store))
    stored = record["stored"]
    if store == "redis":
        client = request.getfixturevalue("redis_server").client
        client.mset({key: bytes.fromhex(value) for key, value in stored.items()})
    elif store == "local":
        with closing(sqlite3.connect(tmp_path / "released.sqlite3")) as file:
            file.executescript("\n".join(stored))
        configure(LOCAL_PATH=tmp_path / "released.sqlite3")
    else:
        rows = [{**row, "state": row["state"] and bytes.fromhex(row["state"])} for row in stored]
        insert(settings.RATELIMIT_GUARD["DATABASE"], "counter", rows)
    clock.tick(scenes.SECONDS_TO_FILL)
    return record


def test_counters_open_whole_and_go_on_counting(released, clock):
    fields = released["status"][0]
    assert [{name: each[name] for name in fields} for each in scenes.status()] == released["status"]
    assert scenes.go_on_counting(clock) == released["answers"]


def test_counters_can_be_found_and_unlocked(released):
    assert unlock(scenes.ADDRESS) == len(scenes.HITS)
    assert scenes.status() == []


def test_every_kind_of_place_keeps_its_keys_and_its_policy_name(serve, configure, clock):
    assert scenes.visit_places(serve, configure) == recorded("places")


def test_login_device_and_reset_limits_keep_their_keys(serve, clock):
    scenes.create_alice()
    logins = recorded("logins")
    assert scenes.fail_logins_and_ask_for_resets(serve, logins["cookie"]) == logins["counters"]


def test_a_device_cookie_still_lets_its_owner_past_a_block(clock):
    scenes.create_alice()
    clock.tick(179 * 86_400)
    assert [scenes.log_in("wrong").status_code for _ in range(6)] == [200] * 5 + [429]
    assert scenes.log_in("right", recorded("logins")["cookie"]).status_code == 302


@pytest.mark.stores("sqlite", "postgres", "mariadb")
def test_audit_rows_open_whole(store, clock, settings, admin_client):
    alias, rows = settings.RATELIMIT_GUARD["DATABASE"], recorded("audit")
    insert(alias, "auditentry", rows)
    read = AuditEntry.objects.using(alias).order_by("id").values(*rows[0])
    assert [{**row, "time": f"{row['time']:%F %T}"} for row in read] == rows
    page = admin_client.get("/admin/django_ratelimit_guard/auditentry/").text
    assert all(row["label"] in page and row["name"] in page for row in rows)


def test_a_pickled_refusal_opens_and_refuses(serve, client, clock):
    pickles = {name: bytes.fromhex(each) for name, each in recorded("pickles").items()}
    decision, error = pickle.loads(pickles["decision"]), pickle.loads(pickles["exception"])
    assert decision == error.decision == Decision(False, "search", 1, 60, 0, 60, 60)
    assert isinstance(error, RateLimitExceeded)
    assert pickle.loads(pickle.dumps(error)).decision == decision
    decision.refund()

    @ratelimit("9/m")
    def view(request):
        if request.GET:
            raise error
        return HttpResponse()

    serve(path("", view))
    response = client.get("/?refuse=1")
    assert (response.status_code, response["Retry-After"]) == (429, "60")
    assert '"search"' in response["RateLimit-Policy"]
