"""DRF, simplejwt, allauth and Ninja in one site, on two real workers and the database store."""

import json

import pytest

from tests.support.sites import Site
from tests.support.traffic import burst, fetch

NAMES = ["token", "jwt", "allauth", "everywhere", "reader"]
CREATE_USERS = f"for name in {NAMES}: User.objects.create_user(name, password='right')"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    file = tmp_path_factory.mktemp("api") / "db.sqlite3"
    options = {"init_command": "PRAGMA synchronous = OFF", "timeout": 30}
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(file), "OPTIONS": options}
    base = "tests.contrib.api_settings"
    with Site("uvicorn", workers=2, base=base, DATABASES={"default": database}) as site:
        site.manage("shell", "--command", CREATE_USERS)
        yield site.url


def log_in(url, door, name, password):
    if door == "allauth":
        return fetch(f"{url}/accounts/login/", form={"login": name, "password": password})
    body = json.dumps({"username": name, "password": password})
    return fetch(f"{url}/{door}/", body=body, headers={"Content-Type": "application/json"})


@pytest.mark.parametrize(
    ("door", "right", "wrong"), [("token", 200, 400), ("jwt", 200, 401), ("allauth", 302, 200)]
)
def test_only_failed_logins_count(url, door, right, wrong):
    assert [log_in(url, door, door, "right").status for _ in range(6)] == [right] * 6
    spellings = [door, f" {door}", door.upper(), f"{door}  ", door.title()]
    assert [log_in(url, door, name, "wrong").status for name in spellings] == [wrong] * 5
    assert log_in(url, door, door, "right").status == 429


def test_the_doors_share_one_budget(url):
    doors = ["token", "jwt", "allauth"] * 2
    answers = [log_in(url, door, "everywhere", "wrong").status for door in doors]
    assert answers == [400, 401, 200, 400, 401, 429]


def test_a_default_throttle_is_exact_per_user_whatever_the_token(url):
    tokens = [
        "Token " + log_in(url, "token", "reader", "right").json()["token"],
        "Bearer " + log_in(url, "jwt", "reader", "right").json()["access"],
    ]
    answers = burst(
        f"{url}/things/", 30, 10, each=lambda n: {"headers": {"Authorization": tokens[n % 2]}}
    )
    assert sorted(answer.status for answer in answers) == [200] * 5 + [429] * 25
    assert fetch(f"{url}/things/").status == 200


def test_an_async_ninja_view_is_exact(url):
    answers = burst(f"{url}/ninja/async", 30, 10)
    assert sorted(answer.status for answer in answers) == [200] * 5 + [429] * 25
