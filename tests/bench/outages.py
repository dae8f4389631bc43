"""python -m tests.bench.outages [WORD ...]: what gets past the limits while a store fails.

Real worker processes serve a limit of 100 and Django's login view. The words narrow the run to the
faults that mention one of them.
"""

import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from typing import NamedTuple

import psycopg

from tests.bench.common import print_table
from tests.stores.outages import frozen, killed, out_of_memory, read_only
from tests.support.databases import Postgres
from tests.support.redis_servers import Redis
from tests.support.sites import Site
from tests.support.traffic import all_at_once

PROBE_SECONDS = 5
THREADED = ("gunicorn", "--threads", 2)
# A client's requests and wrong passwords before, during and after the fault. The first runs out
# of budget during the fault, and the second after it.
PLANS = {"early": [(40, 2), (100, 10), (100, 10)], "late": [(40, 2), (30, 2), (100, 10)]}
# Load is itself the fault, so here everything arrives at once.
CROWD = {"crowd": [(0, 0), (480, 20), (0, 0)]}


class Result(NamedTuple):
    passed: int
    checked: int
    errors: int

    def meets_targets(self):
        return self.passed <= 110 and self.checked <= 6 and not self.errors


class Fault(NamedTuple):
    store: Callable
    strike: Callable = nullcontext
    plans: dict = PLANS
    server: tuple = THREADED
    at_once: int = 8


@contextmanager
def connections_taken(postgres):
    address = f"postgresql://postgres@{postgres.host}:{postgres.port}"
    with ExitStack() as connections:
        with suppress(psycopg.OperationalError):
            while True:
                connections.enter_context(psycopg.connect(address))
        yield


def crowded(store, at_once=500, server=("uvicorn",)):
    return Fault(store, plans=CROWD, server=server, at_once=at_once)


small_postgres = partial(Postgres, "max_connections=8")
FAULTS = {
    "Redis killed": Fault(partial(Redis, "appendonly yes"), killed),
    "Redis frozen": Fault(Redis, frozen),
    "Redis read-only": Fault(Redis, read_only),
    "Redis full": Fault(Redis, out_of_memory),
    "PostgreSQL, others take all connections": Fault(small_postgres, connections_taken),
    "PostgreSQL, 8 connections and 500 clients": crowded(small_postgres),
    "PostgreSQL, serializable": crowded(
        partial(Postgres, "default_transaction_isolation=serializable"), 8, THREADED
    ),
    "Redis over TLS, 500 clients": crowded(partial(Redis, tls=True)),
}


def site_on(store, server, *options, workers):
    databases = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": f"{store.folder}/db"}}
    guard = {"LOGIN_LIMITS": {"pair": "5/3650d"}}
    if isinstance(store, Postgres):
        databases["counters"], guard["DATABASE"] = store.settings, "counters"
    else:
        guard.update(STORE="redis", REDIS_URL=store.url)
    return Site(
        server,
        workers=workers,
        preload=True,
        options=options,
        guard=guard,
        DATABASES=databases,
        ROOT_URLCONF="tests.bench.outage_urls",
    )


def measure(fault, workers=4):
    """The most that any one client got through, and the 5xx answers to all of them."""
    answers = Counter()

    def send(phase):
        for who, plan in fault.plans.items():
            requests, passwords = plan[phase]
            guess = f"{site.url}/accounts/login/", {"username": who, "password": "wrong"}
            queue = [(f"{site.url}/limited/?who={who}", None)] * requests
            middle = len(queue) // 2
            queue[middle:middle] = [guess] * passwords
            for start in range(0, len(queue), fault.at_once):
                wave = queue[start : start + fault.at_once]
                for request, status in zip(wave, all_at_once(wave), strict=True):
                    answers[who, request is guess, status] += 1

    with fault.store() as store, site_on(store, *fault.server, workers=workers) as site:
        send(0)
        with fault.strike(store):
            send(1)
        if fault.strike is not nullcontext:
            time.sleep(PROBE_SECONDS)  # So that the store decides again, and not the fallback.
        send(2)
    return Result(
        passed=max(answers[who, False, 200] for who in fault.plans),
        checked=max(answers[who, True, 200] for who in fault.plans),
        errors=sum(count for (_, _, status), count in answers.items() if status >= 500),
    )


def main(words):
    rows = []
    for name, fault in FAULTS.items():
        if not words or any(word in name for word in words):
            result = measure(fault)
            rows.append([name, *result, "met" if result.meets_targets() else "MISSED"])
    head = ["Fault", "Requests that pass 100", "Passwords checked, of 5", "5xx answers"]
    print_table([*head, "At most 110, 6 and 0"], rows)


if __name__ == "__main__":
    main(sys.argv[1:])
