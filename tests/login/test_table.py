"""The table of known views: what it imports, and what happens when a package has changed."""

import subprocess
import sys

import pytest
from django.contrib.auth.models import User
from django.core import signing
from django.http import HttpResponse
from django.urls import path
from django.views import View
from rest_framework import serializers
from rest_framework.authtoken.views import ObtainAuthToken
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.response import Response
from rest_framework.throttling import BaseThrottle
from rest_framework_simplejwt.views import TokenObtainPairView

from django_ratelimit_guard import guard_login, guard_verification
from django_ratelimit_guard.login import devices, table
from django_ratelimit_guard.login.guards import Login
from django_ratelimit_guard.login.table import Row
from django_ratelimit_guard.login.verification import Verification
from tests.checks.helpers import found
from tests.login.browsers import Browser

pytestmark = [
    pytest.mark.usefixtures("clock"),
    pytest.mark.filterwarnings("ignore:The HMAC key is"),  # The tests' SECRET_KEY is short.
]

FIVE = [200] * 5 + [429]


class Base(View):
    def post(self, request):
        return HttpResponse()


class Derived(Base):
    pass


@pytest.fixture
def package(monkeypatch, configure, serve):
    """Makes this module a known package with these rows, whose view is at /in/."""

    def install(make_rows):
        makers = {**table._row_makers(), __name__: make_rows}
        monkeypatch.setattr(table, "_row_makers", lambda: makers)
        configure(AUTO_GUARD=True, RULES={}, PROXIES=0)
        serve(path("in/", Derived.as_view()), alone=True)
        return Browser(door="/in/")

    return install


def broken(*arguments):
    raise KeyError("a private name")


def test_the_row_of_the_nearest_class_decides(package):
    base = Row(f"{__name__}.Base", Login())
    assert package(lambda: [base, Row(f"{__name__}.Derived")]).guess(times=6) == [200] * 6
    assert package(lambda: [base]).guess(times=6) == FIVE


@pytest.mark.parametrize(
    "make_rows",
    [
        lambda: [Row(f"{__name__}.Moved", Login())],
        lambda: [Row(f"{__name__}.moved.Base", Login())],
        lambda: [Row(f"{__name__}.Base", Login(), needs=[f"{__name__}.Base.moved"])],
        lambda: [Row(f"{__name__}.Base", Login(), action="moved")],
        broken,
    ],
)
def test_what_has_moved_is_named_and_causes_no_error(package, configure, caplog, make_rows):
    assert package(make_rows).guess() == [200]
    assert "not guarded" in caplog.text
    [message] = found()
    assert message.startswith("W020") and __name__ in message
    configure(AUTO_GUARD=False)
    assert (found(), found(deploy=True)) == ([], [message])


def test_one_moved_view_leaves_the_others_guarded(package):
    rows = [Row(f"{__name__}.{name}", Login()) for name in ("Moved", "Base")]
    assert package(lambda: rows).guess(times=6) == FIVE


def test_a_row_whose_functions_raise_still_counts(package, caplog):
    guard = Verification(user=broken, when=broken, succeeded=broken)
    assert package(lambda: [Row(f"{__name__}.Base", guard)]).guess(times=6) == FIVE
    assert "raised KeyError" in caplog.text


def test_a_bare_guard_takes_the_success_from_the_table(serve):
    serve(path("in/", guard_login(TokenObtainPairView.as_view())))
    assert {Browser(door="/in/").log_in().status_code for _ in range(6)} == {200}
    assert Browser(door="/in/").guess(times=6) == [401] * 5 + [429]


def test_what_the_site_says_wins_over_the_table(serve):
    never = guard_login(succeeded=lambda request, response: False)
    serve(path("in/", never(TokenObtainPairView.as_view())))
    assert [Browser(door="/in/").log_in().status_code for _ in range(6)] == FIVE


def test_the_default_field_gives_way_to_the_table_unless_it_is_said(package):
    package(lambda: [Row(f"{__name__}.Base", Login(fields=["login"]))])
    rules = guard_login().rule, guard_login("username").rule
    guards = [rule.guards_on(Derived.as_view()) for rule in rules]
    assert [list(guard.fields) for [guard] in guards] == [["login"], ["username"]]


def test_a_login_brings_the_guard_of_its_views_code_along(package, configure):
    guards = Login(succeeded=lambda request, response: True), Verification(secret="code")
    browser = package(lambda: [Row(f"{__name__}.Base", *guards)])
    configure(AUTO_GUARD=False, RULES={"/in/": guard_login})
    assert browser.guess(times=6) == FIVE


def test_a_bare_verification_takes_every_secret_from_the_table(package):
    package(lambda: [Row(f"{__name__}.Base", *(Verification(secret=each) for each in "ab"))])
    rules = guard_verification().rule, guard_verification("b").rule, guard_verification("c").rule
    secrets = [[guard.secret for guard in rule.guards_on(Derived.as_view())] for rule in rules]
    assert secrets == [["a", "b"], ["b", "a"], ["c"]]


def test_a_username_that_may_be_anothers_phone_number_earns_one_budget_at_most(package, configure):
    configure(LOGIN_LIMITS={"account": "3/h"})
    package(lambda: [Row(f"{__name__}.Base", Login(owns=lambda user, name: False))])
    mallory, answers = User.objects.create_user("+15555550100"), []
    for turn in range(2):
        mallory.set_password(f"her own {turn}")
        mallory.save()
        cookie = signing.dumps([devices.after_login(mallory)], salt="django_ratelimit_guard.device")
        answers += Browser(door="/in/", cookie=cookie).guess(mallory.username, times=2)
    assert answers == [200] * 3 + [429]


def test_a_token_view_that_answers_200_to_a_wrong_password_still_counts_it(serve, configure):
    class Cheerful(TokenObtainPairView):
        def post(self, request):
            try:
                return Response({"data": super().post(request).data})
            except AuthenticationFailed:
                return Response({"error": "Wrong"})

    configure(AUTO_GUARD=True)
    serve(path("in/", Cheerful.as_view()))
    assert {Browser(door="/in/").log_in().status_code for _ in range(6)} == {200}
    assert Browser(door="/in/").guess(times=6) == FIVE


def test_what_a_drf_throttle_refuses_is_no_failure(serve, configure):
    class Shut(BaseThrottle):
        def allow_request(self, request, view):
            return False

    configure(AUTO_GUARD=True)
    shut = TokenObtainPairView.as_view(throttle_classes=[Shut])
    serve(path("shut/", shut), path("in/", TokenObtainPairView.as_view()))
    assert {Browser(door="/shut/").log_in().status_code for _ in range(6)} == {429}
    assert Browser(door="/in/").guess(times=6) == [401] * 5 + [429]


def test_a_token_view_is_counted_by_the_input_that_its_serializer_has():
    class ByEmail(serializers.Serializer):
        email = serializers.EmailField()

    [guard] = table.guards_of(ObtainAuthToken.as_view(serializer_class=ByEmail))
    assert guard.fields == ["email"]


@pytest.mark.slow
def test_no_package_is_imported_that_the_site_does_not_use():
    program = """
import sys, django
django.setup()
from django_ratelimit_guard.login import table
assert table.all_rows() and not table.problems()
print(*{name.partition(".")[0] for name in sys.modules})
"""
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout
    packages = {name.partition(".")[0] for name in table._row_makers()}
    assert packages & set(output.decode().split()) == {"django"}
