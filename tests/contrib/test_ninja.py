from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from uuid import uuid4

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import Group, User
from django.contrib.sessions.models import Session
from django.test import TestCase
from django.urls import path
from ninja import NinjaAPI, Router, Schema
from ninja.decorators import decorate_view
from ninja.testing import TestClient as NinjaClient
from ninja_extra import NinjaExtraAPI, api_controller, route

from django_ratelimit_guard import (
    Limit,
    RateLimitExceeded,
    ratelimit,
)
from django_ratelimit_guard.contrib.ninja import throttle
from tests.contrib.helpers import labels, statuses

pytestmark = pytest.mark.usefixtures("clock")


class Book(Schema):
    title: str


def plain(request):
    return "ok"


async def asynchronous(request):
    return "ok"


def numbered(request, number: int):
    return "ok"


both_kinds = pytest.mark.parametrize("view", [plain, asynchronous])


@pytest.fixture
def mount(serve):
    def serve_api(view, **options):
        api = NinjaAPI(**options)
        api.get("/a")(view)
        api.get("/b/{number}")(numbered)
        api.post("/a")(view)
        serve(path("", api.urls))

    return serve_api


@both_kinds
def test_refusal_is_ninjas_own_with_our_headers(mount, client, view):
    mount(view, throttle=throttle("2/m"))
    assert statuses(client.get, "/a", 2) == [200, 200]
    refusal = client.get("/a")
    assert (refusal.status_code, refusal.json()) == (429, {"detail": "Too many requests."})
    assert (refusal["Retry-After"], refusal["X-RateLimit-Limit"]) == ("60", "2")


@both_kinds
def test_session_user_under_asgi(mount, async_client, view):
    mount(view, throttle=throttle("1/m", key="user"))
    async_client.force_login(User.objects.create_user("alice"))
    assert statuses(async_to_sync(async_client.get), "/a", 2) == [200, 429]
    assert labels() == ["alice"]


def test_an_async_view_counts_inside_a_test_cases_transaction(mount, client):
    mount(asynchronous, throttle=throttle("1/m"))
    atomics = TestCase._enter_atomics()
    try:
        assert statuses(client.get, "/a", 2) == [200, 429]
    finally:
        TestCase._rollback_atomics(atomics)
    assert labels() == []


@pytest.mark.parametrize(
    ("name", "expected"), [(None, [200, 429, 200, 200]), ("api", [200] + [429] * 3)]
)
def test_only_a_named_limit_is_shared_by_a_whole_api(mount, client, name, expected):
    mount(plain, throttle=throttle("1/m", name=name))
    answers = [client.get("/b/1"), client.get("/b/2"), client.get("/a"), client.post("/a")]
    assert [answer.status_code for answer in answers] == expected


@both_kinds
def test_a_body_that_cannot_be_counted_is_a_400(settings, mount, client, view):
    settings.DATA_UPLOAD_MAX_MEMORY_SIZE = 10
    mount(view, throttle=throttle("1/m", key="field:email"))
    assert client.post("/a", {"email": "a@example.com"}, "application/json").status_code == 400


def test_throttles_of_one_operation_count_apart(mount, client):
    rarely = throttle("1/m", when=lambda request: "dear" in request.GET)
    mount(plain, throttle=[throttle("9/m"), rarely])
    assert statuses(client.get, "/a", 2) == [200, 200]
    assert statuses(client.get, "/a?dear", 2) == [200, 429]


@pytest.mark.parametrize(
    ("make_auth", "label"),
    [
        (lambda: User(pk=7, username="alice"), "alice"),
        (lambda: "k" * 32, "kkkk…"),
        (lambda: b"k" * 31 + b"\xff", "kkkk…"),
        (lambda: Session(pk="k" * 32), "kkkk…"),
        (lambda: Group(pk=3), "auth.Group 3"),
        (lambda: True, "127.0.0.1"),
        (lambda: {"nonce": uuid4()}, "127.0.0.1"),
        (object, "127.0.0.1"),
    ],
)
def test_whatever_auth_returns_is_limited(mount, client, make_auth, label):
    mount(plain, auth=lambda request: make_auth(), throttle=throttle("1/m", key="user"))
    assert statuses(client.get, "/a", 2) == [200, 429]
    assert labels() == [label]


def test_each_thread_is_told_its_own_wait(rf):
    shared = throttle(lambda request: request.GET["rate"])

    def refuse(rate):
        assert not shared.allow_request(rf.get("/", {"rate": rate}))
        return shared.wait()

    assert refuse("0/m") == 60
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(refuse, "0/h").result() == 3600
    assert shared.wait() == 60


def test_counts_survive_a_rollback(atomic_requests, mount, client):
    def failing(request):
        Group.objects.create(name="rolled back")
        raise ValueError

    mount(failing, throttle=throttle("2/m"))
    client.raise_request_exception = False
    assert statuses(client.get, "/a", 3) == [500, 500, 429]
    assert not Group.objects.exists()


def test_ninjas_test_client():
    router = Router(throttle=throttle("1/m", key="user"))
    router.get("/a")(plain)
    assert statuses(NinjaClient(router).get, "/a", 2) == [200, 429]


@pytest.mark.parametrize(
    "adapt", [lambda decorator: decorator, decorate_view], ids=["bare", "view"]
)
def test_ratelimit_on_operations(serve, client, adapt):
    api = NinjaAPI()

    @api.get("/a")
    @adapt(ratelimit("1/m"))
    def first(request):
        return "ok"

    @api.get("/b")
    @adapt(ratelimit("1/m"))
    def second(request):
        return "ok"

    @api.get("/c")
    @adapt(ratelimit("1/m"))
    async def third(request):
        return "ok"

    serve(path("", api.urls))
    assert client.get("/a")["X-RateLimit-Remaining"] == "0"
    assert client.get("/a").status_code == 429
    assert statuses(client.get, "/b", 2) == statuses(client.get, "/c", 2) == [200, 429]


@pytest.mark.parametrize(
    "adapt", [lambda decorator: decorator, decorate_view], ids=["bare", "view"]
)
def test_ratelimit_keeps_postponed_annotations_readable(serve, client, adapt):
    api = NinjaAPI()

    @api.post("/books")
    @adapt(ratelimit("1/m"))
    def add(request, book: Book):
        return book.title

    serve(path("", api.urls))
    body = {"title": "Emma"}, "application/json"
    assert client.post("/books", *body).json() == "Emma"
    assert client.post("/books", *body).status_code == 429


def test_a_raised_refusal_in_ninja_with_debug(serve, settings, client):
    settings.DEBUG, api = True, NinjaAPI(urls_namespace="raising")

    @api.get("/x")
    def export(request):
        raise RateLimitExceeded(Limit("0/m", name="never").hit(request))

    @api.exception_handler(RateLimitExceeded)
    def leave_to_the_middleware(request, error):
        raise error

    serve(path("api/", api.urls))
    assert client.get("/api/x").status_code == 429


def test_ninja_extra_may_copy_a_throttle(serve, client, settings):
    settings.INSTALLED_APPS = [*settings.INSTALLED_APPS, "ninja_extra"]
    limit = throttle("1/m")

    @api_controller("/books")
    class Books:
        @route.get("", throttle=limit)
        def list(self):
            return []

    api = NinjaExtraAPI(urls_namespace=uuid4().hex)
    api.register_controllers(Books)
    serve(path("api/", api.urls))
    assert deepcopy(limit) is limit
    assert [client.get("/api/books").status_code for _ in range(2)] == [200, 429]
