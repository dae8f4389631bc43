"""A newcomer's first visit to the example site."""

import re

import pytest

from tests.support.sites import Site
from tests.support.traffic import fetch


@pytest.mark.stores("sqlite", slow=["redis"])
def test_the_newcomers_story(store, request, start, tmp_path):
    redis = request.getfixturevalue("redis_server").url if store == "redis" else ""
    env = {"DEMO_DATABASE": str(tmp_path / "demo.sqlite3"), "REDIS_URL": redis}
    # Sliding on SQLite too, so that no window ends in the middle of the story.
    guard = {"ALGORITHM": "sliding", "TIMEOUT": 30}
    hashers = ["django.contrib.auth.hashers.MD5PasswordHasher"]
    site = start(
        Site(
            workers=1,
            base="example_project.settings",
            env=env,
            guard=guard,
            PASSWORD_HASHERS=hashers,
        )
    )
    assert "alice" in site.manage("create_demo_users")
    assert ("Redis" if redis else "SQLite") in fetch(site.url).data.decode()

    guess = {"form": {"username": "alice", "password": "x"}, "headers": {"Accept": "text/html"}}
    tries = [fetch(f"{site.url}/accounts/login/", **guess) for _ in range(6)]
    assert [each.status for each in tries] == [200] * 5 + [429]
    assert re.search(r"Try again in <strong>1[45] minutes", tries[5].data.decode())
    assert fetch(f"{site.url}/admin/login/", **guess).status == 429

    def ping(key):
        return fetch(f"{site.url}/ping", headers={"X-Client-Key": key}).status

    def status(key):
        report = fetch(f"{site.url}/status?key={key}").json()
        return report["allowed"], report["remaining"]

    assert [ping(key) for key in "aaaab"] == [200, 200, 200, 429, 200]
    assert [status(key) for key in "abbc"] == [(False, 0), (True, 2), (True, 2), (True, 3)]
    assert fetch(f"{site.url}/nowhere").headers["X-RateLimit-Limit"] == "120"
    assert "RateLimit" not in fetch(f"{site.url}/health").headers
