"""Bans among real worker processes. Each has a port of its own, so that each can be asked."""

import time

import pytest

from django_ratelimit_guard import ban
from tests.support.databases import Postgres
from tests.support.servers import wait_until
from tests.support.traffic import burst, fetch

URLS = "tests.operations.ban_urls"
BANNED, BRIEFLY, INNOCENT = "127.0.0.2", "127.0.0.3", "127.0.0.4"


def statuses(workers, source):
    return [fetch(worker.url, source=source).status for worker in workers]


def test_a_fresh_worker_serves_no_banned_client(site, configure):
    configure(OVERRIDES=True)
    ban(BANNED)
    worker = site("uvicorn", workers=1, ROOT_URLCONF=URLS)
    assert {each.status for each in burst(worker.url, 20, 20, source=BANNED)} == {403}
    assert statuses([worker], INNOCENT) == [200]


@pytest.mark.slow
def test_a_ban_spreads_outlasts_redis_and_the_database_and_ends_on_time(
    site, start, own_redis, configure
):
    redis, database = own_redis(), start(Postgres())
    configure(OVERRIDES=True)
    shared = {"workers": 1, "ROOT_URLCONF": URLS, "DATABASES": {"default": database.settings}}
    first = site("gunicorn", **shared)
    workers = [
        first,
        site("gunicorn", preload=True, migrate=False, **shared),
        site("gunicorn", options=["--threads", 4], migrate=False, **shared),
        site("uvicorn", migrate=False, **shared),
    ]
    assert statuses(workers, BANNED) == [200] * 4

    before = time.time()
    for query in (f"address={BANNED}", f"address={BRIEFLY}&for=25s"):
        assert fetch(f"{first.url}/act/?{query}").status == 200
    after = time.time()
    assert statuses([first], BANNED) == [403]
    while time.time() < after + 5:  # Two workers are busy meanwhile, and two are idle.
        assert statuses(workers[2:], INNOCENT) == [200] * 2
        time.sleep(0.1)
    assert statuses(workers, BANNED) == statuses(workers, BRIEFLY) == [403] * 4

    redis.client.flushall()
    assert statuses(workers, BANNED) == [403] * 4

    database.kill()
    wait_until(lambda: statuses(workers, BANNED) == [403] * 4 and all_say(workers, "not be read"))
    assert statuses(workers, INNOCENT) == [200] * 4
    while time.time() < after + 25:
        seen = statuses(workers, BRIEFLY)
        assert seen == [403] * 4 or time.time() >= before + 25
        time.sleep(0.2)
    assert statuses(workers, BRIEFLY) == [200] * 4
    assert statuses(workers, BANNED) == [403] * 4

    database.start()
    assert fetch(f"{first.url}/act/?address={BANNED}&lift").status == 200
    time.sleep(5)
    assert statuses(workers, BANNED) == [200] * 4


@pytest.mark.slow
@pytest.mark.parametrize("server", ["gunicorn", "uvicorn"])
def test_a_frozen_database_stops_no_request(server, site, start, own_redis, configure):
    own_redis()
    database = start(Postgres())
    configure(OVERRIDES=True)
    worker = site(server, workers=1, ROOT_URLCONF=URLS, DATABASES={"default": database.settings})
    assert fetch(f"{worker.url}/act/?address={BANNED}").status == 200
    database.freeze()
    try:
        until = time.time() + 10
        while time.time() < until:
            assert statuses([worker], BANNED) + statuses([worker], INNOCENT) == [403, 200]
            time.sleep(0.1)
        assert worker.log.count("the database has not answered") == 1
    finally:
        database.thaw()


def all_say(workers, words):
    return all(words in worker.log for worker in workers)
