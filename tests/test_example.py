"""A newcomer's first visit to the example site, in the order of its home page."""

import re
import time
from http.cookies import SimpleCookie

import pytest

from tests.support.servers import wait_until
from tests.support.sites import Site
from tests.support.traffic import fetch


class Visitor:
    """A browser that keeps its cookies, but runs no scripts."""

    def __init__(self, site):
        self.site, self.cookies = site, {}

    def open(self, path, **form):
        options = {"form": form or None, "cookies": self.cookies}
        response = fetch(self.site.url + path, headers={"Accept": "text/html"}, **options)
        for line in response.headers.getlist("Set-Cookie"):
            self.cookies.update({name: each.value for name, each in SimpleCookie(line).items()})
        return response

    def read(self, path, **form):
        return self.open(path, **form).data.decode()

    def in_terminal(self, pattern):
        return re.findall(pattern, self.site.log, re.MULTILINE)[-1]


@pytest.mark.stores("sqlite", slow=["redis"])
def test_the_newcomers_story(store, request, start, tmp_path):
    redis = request.getfixturevalue("redis_server").url if store == "redis" else ""
    site = start(
        Site(
            workers=1,
            base="example_project.settings",
            env={"DEMO_DATABASE": str(tmp_path / "demo.sqlite3"), "REDIS_URL": redis},
            guard={"TIMEOUT": 30},
            PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
        )
    )
    assert "alice" in site.manage("create_demo_users")
    visitor = Visitor(site)
    assert ("Redis" if redis else "SQLite") in visitor.read("/")
    guess_a_password(visitor)
    get_back_in(visitor)
    guess_a_code(visitor)
    meet_the_challenge(Visitor(site))
    call_the_api(visitor)
    ban_the_address(visitor)


def guess_a_password(visitor):
    guess = {"username": "alice", "password": "x"}
    tries = [visitor.open("/accounts/login/", **guess) for _ in range(6)]
    assert [each.status for each in tries] == [200] * 5 + [429]
    refusal = tries[5].data.decode()
    # In a fixed window the wait would depend on the hour.
    assert re.search(r"Try again in <strong>1[45] minutes", refusal)
    assert 'href="/accounts/password_reset/"' in refusal
    assert "login-pair" not in refusal
    assert visitor.open("/admin/login/", **guess).status == 429


def get_back_in(visitor):
    visitor.open("/accounts/password_reset/", email="alice@example.com")
    form = visitor.open(visitor.in_terminal(r"/accounts/reset/\S+")).headers["Location"]
    visitor.open(form, new_password1="new", new_password2="new")
    assert visitor.open("/accounts/login/", username="alice", password="new").status == 302
    assert "site.css" in visitor.read("/accounts/password_change/")


def guess_a_code(visitor):
    form = visitor.open("/vault").headers["Location"]
    device = re.search(r'name="otp_device" value="(.+?)"', visitor.read(form))[1]
    assert "waiting in the terminal" in visitor.read(form, otp_device=device, otp_challenge="1")
    code = visitor.in_terminal(r"^\d{6}$")
    assert visitor.open(form, otp_device=device, otp_token=code).status == 302
    assert visitor.open("/vault").status == 200

    visitor.open("/accounts/logout/", next="/")
    visitor.open("/accounts/login/", username="alice", password="new")
    tries = [visitor.open(form, otp_device=device, otp_token="x") for _ in range(6)]
    assert [each.status for each in tries] == [200] * 5 + [429]


def meet_the_challenge(stranger):
    """This address has failed five times already, and solved nothing."""
    assert "One more step" in stranger.read("/admin/login/", username="admin", password="x")
    assert "ratelimit_challenge" in stranger.read("/accounts/login/")


def call_the_api(visitor):
    url = visitor.site.url

    def ping(key):
        return fetch(f"{url}/ping", headers={"X-Client-Key": key}).status

    def status(path):
        report = fetch(url + path).json()
        return report["allowed"], report["remaining"]

    assert [ping(key) for key in "aaaab"] == [200, 200, 200, 429, 200]
    reports = [status(f"/status?key={key}") for key in "abbc"]
    assert reports == [(False, 0), (True, 2), (True, 2), (True, 3)]
    assert [visitor.open("/ping").status for _ in range(4)] == [200, 200, 200, 429]
    assert status(re.search(r'href="(/status.*?)"', visitor.read("/"))[1]) == (False, 0)
    assert fetch(f"{url}/nowhere").headers["X-RateLimit-Limit"] == "120"
    assert "RateLimit" not in fetch(f"{url}/health").headers


def ban_the_address(visitor):
    visitor.site.manage(*re.search(r"ratelimit_ban [^<]+", visitor.read("/"))[0].split())
    wait_until(lambda: time.sleep(0.5) or visitor.open("/").status == 403)
