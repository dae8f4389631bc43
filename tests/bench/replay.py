"""Replays a log of failed logins through real login views: python -m tests.bench.replay LOG.csv

Each defence has its default settings, a process of its own, and a clock that follows the log.
"""

import argparse
import csv
import logging
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from datetime import datetime, timedelta
from importlib.metadata import version
from multiprocessing import get_context
from tempfile import TemporaryDirectory
from urllib.parse import urlencode

import django
from django.conf import settings
from django.contrib.auth.hashers import MD5PasswordHasher
from django.core.management import call_command
from django.test import Client
from django.urls import include, path
from freezegun import freeze_time

from tests.bench.attack_log import read_failures
from tests.bench.common import print_table

MIDNIGHT = datetime(2030, 1, 1)
MODEL_BACKEND = "django.contrib.auth.backends.ModelBackend"
OURS = {
    "app": "django_ratelimit_guard",
    "middleware": "django_ratelimit_guard.middleware.RateLimitMiddleware",
    "urls": "django_ratelimit_guard.auth_urls",
}
DEFENCES = {
    f"django-allauth {version('django-allauth')}": {
        "app": "allauth.account",
        "middleware": "allauth.account.middleware.AccountMiddleware",
        "urls": "allauth.account.urls",
        "field": "login",
        "AUTHENTICATION_BACKENDS": ["allauth.account.auth_backends.AuthenticationBackend"],
    },
    f"django-axes {version('django-axes')}": {
        "app": "axes",
        "middleware": "axes.middleware.AxesMiddleware",
        "urls": "django.contrib.auth.urls",
        "AUTHENTICATION_BACKENDS": ["axes.backends.AxesStandaloneBackend", MODEL_BACKEND],
    },
    "This package": OURS,
    "This package with `CHALLENGE`": {**OURS, "guard": {"CHALLENGE": True}},
}

urlpatterns = []


class CountingHasher(MD5PasswordHasher):
    """Django hashes the password of an unknown name too, so no account needs to exist."""

    calls = 0

    def encode(self, password, salt):
        CountingHasher.calls += 1
        return super().encode(password, salt)


def set_up_site(folder, app, middleware, urls, guard=(), **other_settings):
    pages = dict.fromkeys(["registration/login.html", "account/login.html", "429.html"], "")
    settings.configure(
        SECRET_KEY="only-for-benchmarks",
        ALLOWED_HOSTS=["testserver"],
        ROOT_URLCONF=__name__,
        INSTALLED_APPS=[f"django.contrib.{name}" for name in ("auth", "contenttypes")] + [app],
        MIDDLEWARE=[
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.contrib.auth.middleware.AuthenticationMiddleware",
            middleware,
        ],
        SESSION_ENGINE="django.contrib.sessions.backends.signed_cookies",
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
        # allauth counts in the cache, which by default forgets all but 300 keys.
        CACHES={
            "default": {
                "BACKEND": "django.core.cache.backends.locmem.LocMemCache",
                "OPTIONS": {"MAX_ENTRIES": 10**9},
            }
        },
        TEMPLATES=[
            {
                "BACKEND": "django.template.backends.django.DjangoTemplates",
                "OPTIONS": {"loaders": [("django.template.loaders.locmem.Loader", pages)]},
            }
        ],
        PASSWORD_HASHERS=[f"{__name__}.CountingHasher"],
        # The audit log decides nothing, and its thread would not see a database in memory.
        RATELIMIT_GUARD={"LOCAL_PATH": f"{folder}/local.sqlite3", "AUDIT": "off", **dict(guard)},
        **other_settings,
    )
    logging.disable(logging.WARNING)
    django.setup()
    urlpatterns.append(path("", include(urls)))
    call_command("migrate", verbosity=0)


def replay(failures, field="username", **site):
    """How many of the failures reach a password check."""
    checked = 0
    with TemporaryDirectory() as folder:
        set_up_site(folder, **site)
        client = Client()
        with freeze_time(MIDNIGHT) as clock:
            for second, address, account in failures:
                clock.move_to(MIDNIGHT + timedelta(seconds=second))
                client.cookies.clear()
                before = CountingHasher.calls
                response = client.post(
                    "/login/",
                    urlencode({field: account, "password": "wrong"}),
                    "application/x-www-form-urlencoded",
                    REMOTE_ADDR=address,
                )
                assert response.status_code in (200, 429), response
                checked += CountingHasher.calls > before
    return checked


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", help="a CSV with the columns second, address and account")
    log = parser.parse_args().log
    try:
        failures = read_failures(log)
    except (OSError, ValueError, csv.Error) as error:
        parser.exit(1, f"{log}: {error}\n")
    seconds, addresses, accounts = zip(*failures, strict=True)
    print(
        f"{len(failures):,} failed logins from {len(set(addresses)):,} addresses on "
        f"{len(set(accounts)):,} names, in {(seconds[-1] - seconds[0]) / 3600:.1f} hours\n"
    )
    with ExitStack() as stack:
        runs = {}
        for name, site in DEFENCES.items():
            process = stack.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
            runs[name] = process.submit(replay, failures, **site)
    counts = {name: run.result() for name, run in runs.items()}
    rows = [(name, f"{count:,}", f"{count / len(failures):.1%}") for name, count in counts.items()]
    print_table(["Defence", "Reach a password check", "Share"], rows)


if __name__ == "__main__":
    main()
