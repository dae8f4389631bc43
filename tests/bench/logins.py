"""Time added to a failed login on PostgreSQL, beside django-axes. Commits are durable."""

import logging
import random
from contextlib import ExitStack
from itertools import count
from multiprocessing import get_context
from statistics import median
from time import perf_counter

import django
from django.conf import settings
from django.contrib.auth import authenticate
from django.core.handlers.base import BaseHandler
from django.core.management import call_command
from django.db import connection
from django.http import HttpResponse
from django.test import RequestFactory
from django.test.utils import CaptureQueriesContext
from django.urls import path

from django_ratelimit_guard import guard_login
from tests.bench.common import address, print_table, verdict
from tests.bench.latency import spread
from tests.support.databases import Postgres

ROUNDS, LOGINS = 31, 25
TARGET = 0.33
PLENTY = 1_000_000


def log_in(request):
    """The least that a login view does, so that no template's time blurs the difference."""
    user = authenticate(request, **request.POST.dict())
    return HttpResponse(status=200 if user else 401)


urlpatterns = [path("login/", log_in, name="login")]


def ours(challenge):
    return {
        "INSTALLED_APPS": ["django_ratelimit_guard"],
        "MIDDLEWARE": ["django_ratelimit_guard.middleware.RateLimitMiddleware"],
        "RATELIMIT_GUARD": {
            "RULES": {"login": guard_login(challenge=True)},
            "LOGIN_LIMITS": dict.fromkeys(["pair", "address", "account"], f"{PLENTY}/h"),
            "CHALLENGE": challenge,
            "CHALLENGE_LIMITS": dict.fromkeys(["address", "account", "site"], f"{PLENTY}/d"),
        },
    }


CONTENDERS = {
    "no guard": dict,
    "django-axes": lambda: {
        "INSTALLED_APPS": ["axes"],
        "MIDDLEWARE": ["axes.middleware.AxesMiddleware"],
        "AUTHENTICATION_BACKENDS": [
            "axes.backends.AxesStandaloneBackend",
            "django.contrib.auth.backends.ModelBackend",
        ],
        "AXES_FAILURE_LIMIT": PLENTY,
    },
    "ours": lambda: ours(challenge=False),
    "ours, with CHALLENGE": lambda: ours(challenge=True),
}


def set_up(name, database):
    """Returns the site's handler."""
    own = CONTENDERS[name]()
    settings.configure(
        SECRET_KEY="only-for-benchmarks",
        ALLOWED_HOSTS=["testserver"],
        ROOT_URLCONF="tests.bench.logins",
        DATABASES={"default": database},
        PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
        INSTALLED_APPS=[
            *(f"django.contrib.{app}" for app in ("auth", "contenttypes", "sessions")),
            *own.pop("INSTALLED_APPS", []),
        ],
        MIDDLEWARE=[
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.contrib.auth.middleware.AuthenticationMiddleware",
            *own.pop("MIDDLEWARE", []),
        ],
        **own,
    )
    django.setup()
    logging.disable(logging.WARNING)
    call_command("migrate", verbosity=0)
    handler = BaseHandler()
    handler.load_middleware()
    return handler.get_response


def fail_to_log_in(handler, clients):
    """Microseconds for each."""
    requests = [
        RequestFactory().post(
            "/login/",
            f"username=user{number}&password=wrong",
            "application/x-www-form-urlencoded",
            REMOTE_ADDR=address(number),
        )
        for number in clients
    ]
    started = perf_counter()
    statuses = {handler(request).status_code for request in requests}
    seconds = perf_counter() - started
    assert statuses == {401}
    return seconds / len(clients) * 1e6


def contend(name, database, pipe):
    """Each contender is a process, since django-axes can't be uninstalled from one."""
    handler = set_up(name, database)
    fail_to_log_in(handler, range(LOGINS))
    with CaptureQueriesContext(connection) as queries:
        fail_to_log_in(handler, [0])
    pipe.send(len(queries))
    while clients := pipe.recv():
        pipe.send(fail_to_log_in(handler, clients))
    connection.close()


def main():
    spawn, pipes, statements = get_context("spawn"), {}, {}
    fresh = count(LOGINS)
    crowds = {
        "Returning clients": lambda: range(LOGINS),
        "A new name and address each time": lambda: [next(fresh) for _ in range(LOGINS)],
    }
    added = {crowd: {name: [] for name in CONTENDERS} for crowd in crowds}
    with Postgres("fsync=on") as postgres, ExitStack() as processes:
        for name in CONTENDERS:
            pipes[name], theirs = spawn.Pipe()
            process = spawn.Process(target=contend, args=(name, postgres.settings, theirs))
            process.start()
            theirs.close()
            processes.callback(process.join)
            processes.callback(process.terminate)
            statements[name] = pipes[name].recv()
        for crowd, clients in crowds.items():
            for _ in range(ROUNDS):
                times = {}
                for name in random.sample(list(CONTENDERS), len(CONTENDERS)):
                    pipes[name].send(clients())
                    times[name] = pipes[name].recv()
                for name, time in times.items():
                    added[crowd][name].append(time - times["no guard"])

    for crowd, times in added.items():
        rows = []
        for name in list(CONTENDERS)[1:]:
            ratios = [a / b for a, b in zip(times[name], times["django-axes"], strict=True)]
            target = verdict(median(ratios), TARGET) if name != "django-axes" else ""
            extra = statements[name] - statements["no guard"]
            rows.append([name, extra, spread(times[name], 0), spread(ratios, 2), target])
        print_table([crowd, "Statements", "µs added", "Ratio", "Target"], rows)


if __name__ == "__main__":
    main()
