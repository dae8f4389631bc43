"""The checks that compare rules with the URLconf."""

import pytest
from django.contrib.auth.decorators import login_required
from django.urls import path
from django.views import View

from django_ratelimit_guard import (
    Limit,
    ratelimit,
)
from tests.checks.helpers import assert_only, found
from tests.serving.helpers import at_root, ok


def test_a_name_that_no_url_has(configure):
    configure(RULES={"admin:logn": None, "login": "1/m"})
    assert_only("E008", "Did you mean 'admin:login'?")


def test_a_path_that_misses_its_url_by_a_slash(configure):
    configure(RULES={"/admin/login": "1/m", "/accounts/login": "1/m", "/wp-login.php": "1/m"})
    assert [message[:4] for message in found()] == ["W008"]  # The admin's catch-all takes one.


@pytest.mark.parametrize("in_rules", [False, True])
def test_burst_needs_a_bucket(configure, serve, in_rules):
    rule = ratelimit("5/s", burst=20)
    configure(RULES={"*": rule}) if in_rules else serve(at_root(rule(ok)))
    assert_only("E009", "algorithm='token_bucket'")
    configure(ALGORITHM="token_bucket")
    assert found() == []


class BareMethod(View):
    get = ratelimit(ok)


@pytest.mark.parametrize(
    "view", [ratelimit(ok), login_required(ratelimit(ok)), BareMethod.as_view()]
)
def test_ratelimit_without_parentheses(serve, view):
    serve(at_root(view))
    assert_only("E010", "@ratelimit('10/m')")


def test_views_that_cannot_be_told_apart(serve):
    def make(limit):
        view = ratelimit(limit)(lambda request: ok(request))
        return lambda request: view(request)

    serve(*(path(name, make(Limit("1/m", name=name))) for name in "ab"))
    assert found() == []
    serve(*(path(name, make(Limit("1/m"))) for name in "ab"))
    assert_only("W001", "name=")
