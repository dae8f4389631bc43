"""Wrote the files in recorded/. Run it only with the released code:

git worktree add ../released 4d88b3a && cp -r tests/released ../released/tests/
cd ../released && python -m pytest tests/released/record.py
"""

import json
import pickle
import sqlite3
from contextlib import closing

from django.db import connection
from django.http import HttpResponse
from django.urls import path

from django_ratelimit_guard import Limit, RateLimitExceeded, ratelimit, unlock
from django_ratelimit_guard.models import AuditEntry, Counter
from tests.released import scenes


def save(name, value):
    (scenes.RECORDED / f"{name}.json").write_text(json.dumps(value, indent=1) + "\n")


def test_counters(store, clock, settings, request):
    guard = settings.RATELIMIT_GUARD
    scenes.fill_counters(clock)
    status = scenes.status()
    if store == "redis":
        client = request.getfixturevalue("redis_server").client
        stored = {key.decode(): client.get(key).hex() for key in sorted(client.keys())}
    elif store == "local":
        with closing(sqlite3.connect(guard["LOCAL_PATH"])) as file:
            stored = list(file.iterdump())
    else:
        rows = Counter.objects.using(guard["DATABASE"]).order_by("key").values()
        stored = [{**row, "state": row["state"] and row["state"].hex()} for row in rows]
    answers = scenes.go_on_counting(clock)
    save(scenes.counters_file(store), {"stored": stored, "status": status, "answers": answers})


def test_places(serve, configure, clock):
    save("places", scenes.visit_places(serve, configure))


def test_logins(serve, clock):
    scenes.create_alice()
    cookie = scenes.log_in("right").cookies["ratelimit_device"].value
    Counter.objects.all().delete()
    counters = scenes.fail_logins_and_ask_for_resets(serve, cookie)
    save("logins", {"cookie": cookie, "counters": counters})


def test_audit(serve, configure, client, clock):
    configure(AUDIT="all")
    serve(path("search", ratelimit("1/m", name="search")(lambda request: HttpResponse())))
    for _ in range(3):
        client.get("/search", REMOTE_ADDR=scenes.ADDRESS)
    unlock(scenes.ADDRESS)
    configure(AUDIT="blocks")
    for index in range(102):  # Past a hundred blocks, the rest share a row.
        Limit("0/m", name="crowd", shadow=True).hit(f"198.51.100.{index}")
    clock.tick(6)
    Limit("1/m", name="flush").hit(scenes.ADDRESS)
    AuditEntry.objects.filter(name="crowd", action="blocked").exclude(label="198.51.100.0").delete()
    with connection.cursor() as cursor:
        cursor.execute("SELECT * FROM django_ratelimit_guard_auditentry ORDER BY id")
        names = [column[0] for column in cursor.description]
        rows = [dict(zip(names, row, strict=True)) for row in cursor]
    save("audit", [{**row, "time": str(row["time"])} for row in rows])


def test_pickles(clock):
    limit = Limit("1/m", name="search")
    limit.hit(scenes.ADDRESS)
    refused = limit.hit(scenes.ADDRESS)
    values = {"decision": refused, "exception": RateLimitExceeded(refused)}
    save("pickles", {name: pickle.dumps(each, 4).hex() for name, each in values.items()})
