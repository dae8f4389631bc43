"""The admin's first page, with five blocked clients among many. An argument sets how many."""

import sys
import time
from contextlib import ExitStack
from statistics import median

from django.core.management import call_command
from django.db import connections
from django.test import Client, override_settings

from tests.bench.common import print_table
from tests.bench.operators import FILLER, PAGE, set_up_django
from tests.support.databases import Postgres
from tests.support.filling import fill
from tests.support.redis_servers import Redis

ROUNDS = 3
ATTACKERS = [f"203.0.113.{number}" for number in range(1, 6)]


def time_page(client, **query):
    """The seconds that each load took, and the fewest attackers that one showed."""
    seconds, shown = [], []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        page = client.get(PAGE, query).text
        seconds.append(time.perf_counter() - started)
        shown.append(sum(f">{address}<" in page for address in ATTACKERS))
    return seconds, min(shown)


def measure(client, size):
    fill(FILLER, size - len(ATTACKERS))
    for address in ATTACKERS:
        for _ in range(6):
            FILLER.hit(address)
    (first, shown), (filtered, listed) = time_page(client), time_page(client, state="blocked")
    is_met = shown == len(ATTACKERS) and max(first) < 1
    times = [f"{median(each):.2f} s ({max(each):.2f})" for each in (first, filtered)]
    return times[0], shown, times[1], listed, "met" if is_met else "MISSED"


def main(size=1_000_000):
    with ExitStack() as servers:
        redis = servers.enter_context(Redis())
        databases = {
            "default": {"ENGINE": "django.db.backends.sqlite3", "NAME": redis.folder / "site.db"},
            "postgres": servers.enter_context(Postgres()).settings,
        }
        stores = {
            "Redis": {"STORE": "redis", "REDIS_URL": redis.url, "TIMEOUT": 10},
            "PostgreSQL": {"DATABASE": "postgres"},
            "SQLite": {},
        }
        set_up_django(databases, {})
        for alias in databases:
            call_command("migrate", database=alias, verbosity=0)
        from django.contrib.auth.models import User

        client, rows = Client(), []
        client.force_login(User.objects.create_superuser("operator"))
        for name, guard in stores.items():
            guard["LOCAL_PATH"] = str(redis.folder / f"{name}.sqlite3")
            with override_settings(RATELIMIT_GUARD=guard):
                rows.append([name, *measure(client, size)])
        connections.close_all()

    print(f"5 blocked among {size:,}, as the median of {ROUNDS} loads (and the slowest):\n")
    head = ["Store", "First page", "Shown", "Blocked filter", "Shown", "All 5 in under 1 s"]
    print_table(head, rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
