"""A deploy: workers of the released code and of this code share one store and one local file."""

import json
import re
import subprocess
import time
from collections import Counter

import pytest

from tests.engine.deploy_urls import RULES
from tests.stores.outages import read_only
from tests.support.databases import Postgres
from tests.support.redis_servers import Redis
from tests.support.sites import ROOT, Site
from tests.support.traffic import burst, fetch

pytestmark = pytest.mark.slow

RELEASE = "4d88b3a"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """A folder that holds the released package, and nothing else."""
    command = ["git", "archive", RELEASE, "django_ratelimit_guard"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(
            f"The released commit {RELEASE} is not in this clone. If the clone is shallow, run "
            f"'git fetch --unshallow'. Git said: {archive.stderr.decode().strip()}"
        )
    folder = tmp_path_factory.mktemp("released")
    subprocess.run(["tar", "x"], cwd=folder, input=archive.stdout, check=True)
    return folder


@pytest.fixture
def deploy(released, start, settings):
    """Start the released site, which makes the tables, and then the new one, which doesn't."""

    def both(**guard):
        options = {
            "workers": 2,
            "preload": True,
            "guard": {**settings.RATELIMIT_GUARD, "LOGIN_LIMITS": {"pair": "5/1000d"}, **guard},
            "DATABASES": {"default": start(Postgres()).settings},
            "ROOT_URLCONF": "tests.engine.deploy_urls",
        }
        old = Site(env={"PYTHONPATH": str(ROOT)}, **options)
        old.process_options["cwd"] = released  # Python looks here first.
        sites = start(old), start(Site(migrate=False, **options))
        for site, folder in zip(sites, (released, ROOT), strict=True):
            assert fetch(f"{site.url}/version/").data.decode().startswith(str(folder))
        return sites

    return both


def race(sites, path, count, **options):
    """Send requests to the sites by turns, and count their statuses."""
    urls = [site.url + path for site in sites]
    responses = burst("", count, 8, each=lambda n: {"url": urls[n % len(urls)]}, **options)
    return Counter(response.status for response in responses)


def guess(sites, who, count):
    return race(sites, "/accounts/login/", count, form={"username": who, "password": "wrong"})


def errors(log):
    return set(re.findall(r"^ERROR \S+ \S+ ([^.\n]*)", log, re.MULTILINE))


def counts(site, who):
    listed = json.loads(site.manage("ratelimit_status", who, "--json"))
    return sorted((each["limit"], each["used"], each["refused"]) for each in listed)


@pytest.mark.parametrize("kind", ["redis", "postgres"])
def test_no_count_is_lost_before_or_after_migrate(deploy, start, kind):
    guard = {"STORE": "redis", "REDIS_URL": start(Redis()).url} if kind == "redis" else {}
    sites = old, new = deploy(**guard)

    def spend(who):
        for rule in RULES:
            assert race(sites, f"/{rule}/?who={who}", 30) == {200: 20, 429: 10}, rule
        assert guess(sites, who, 8) == {200: 5, 429: 3}

    spend("before")
    for rule in RULES:
        assert race(sites, f"/{rule}/?who=across", 12) == {200: 12}
    assert guess(sites, "across", 2) == {200: 2}
    new.manage("migrate")
    before_migrate = new.log
    for rule in RULES:
        assert race(sites, f"/{rule}/?who=across", 18) == {200: 8, 429: 10}, rule
    assert guess(sites, "across", 6) == {200: 3, 429: 3}
    spend("after")

    expected = [(5, 5, 3), *[(20, 20, 10)] * len(RULES), (30, 5, 0), (30, 20, 0)]
    for who in ("before", "across", "after"):
        assert counts(new, who) == expected
    assert errors(old.log) == errors(new.log.removeprefix(before_migrate)) == set()
    # Only the audit log needs the new tables, so the upgrade notes say to migrate first.
    assert errors(before_migrate) <= {"The audit log could not be written"}


def test_both_count_in_one_local_file_during_an_outage(deploy, start):
    redis = start(Redis())
    sites = old, new = deploy(STORE="redis", REDIS_URL=redis.url)
    with read_only(redis):
        assert race([old], "/sliding/?who=first", 4) == {200: 4}  # This makes the file.
    assert race([new], "/sliding/?who=blocked", 21) == {200: 20, 429: 1}
    with read_only(redis):
        assert race(sites, "/sliding/?who=blocked", 8) == {429: 8}
        assert race(sites, "/sliding/?who=first", 24) == {200: 16, 429: 8}
        assert race([new], "/sliding/?who=carried", 15) == {200: 15}
    time.sleep(5)  # The breakers' next probes are then due.
    assert race([new], "/sliding/?who=carried", 2) == {200: 2}
    assert race(sites, "/sliding/?who=carried", 8) == {200: 3, 429: 5}
    assert "damaged" not in old.log + new.log
