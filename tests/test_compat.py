"""Most tests run twice: on django-ratelimit itself, and on our layer."""

import sys
from dataclasses import dataclass
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import AnonymousUser, Group, User
from django.core.cache import cache
from django.core.exceptions import ImproperlyConfigured
from django.db import connection
from django.http import HttpResponse
from django.test import AsyncClient
from django.test.utils import CaptureQueriesContext
from django.urls import path
from django.utils.decorators import method_decorator
from django.views import View
from django_ratelimit import ALL, UNSAFE, core, decorators, exceptions

from django_ratelimit_guard import (
    compat,
)
from django_ratelimit_guard.models import AuditEntry
from tests.contrib.helpers import labels, statuses
from tests.support.servers import reserve_port

pytestmark = pytest.mark.usefixtures("clock")

ORIGINAL = SimpleNamespace(
    ALL=ALL,
    UNSAFE=UNSAFE,
    Ratelimited=exceptions.Ratelimited,
    get_usage=core.get_usage,
    is_ratelimited=core.is_ratelimited,
    ratelimit=decorators.ratelimit,
)


@pytest.fixture(params=[ORIGINAL, compat], ids=["original", "ours"])
def either(request):
    cache.clear()
    return request.param


def show(request):
    return HttpResponse(str(request.limited))


def other(request):
    return HttpResponse()


def tenant(group, request):
    return request.GET["tenant"]


def plan(group, request):
    assert group == f"{__name__}.show"
    return None if "free" in request.GET else "1/d"


def real_ip(request):
    return request.META["HTTP_X_REAL_IP"]


def test_403_until_the_window_ends(either, serve, client, clock):
    serve(path("a/", either.ratelimit(key="ip", rate="2/m")(show)))
    assert statuses(client.get, "/a/", 3) == [200, 200, 403]
    clock.tick(60)
    assert client.get("/a/").status_code == 200


@pytest.mark.parametrize(
    ("key", "options"),
    [
        ("ip", lambda n: {"REMOTE_ADDR": f"192.0.2.{n}"}),
        ("ip", lambda n: {"REMOTE_ADDR": f"2001:db8:{n}::1"}),
        ("user_or_ip", lambda n: {"REMOTE_ADDR": f"192.0.2.{n}"}),
        ("get:q", lambda n: {"QUERY_STRING": f"q={n}"}),
        ("post:q", lambda n: {"data": {"q": n}}),
        ("header:x-api-key", lambda n: {"HTTP_X_API_KEY": str(n)}),
        (tenant, lambda n: {"QUERY_STRING": f"tenant={n}"}),
        (f"{__name__}.tenant", lambda n: {"QUERY_STRING": f"tenant={n}"}),
    ],
)
def test_keys(either, serve, client, key, options):
    serve(path("a/", either.ratelimit(key=key, rate=(1, 60))(show)))
    assert [client.post("/a/", **options(n)).status_code for n in (1, 1, 2)] == [200, 403, 200]


@pytest.mark.parametrize("key", ["user", "user_or_ip"])
def test_user_keys(either, serve, client, key):
    serve(path("a/", either.ratelimit(key=key, rate="1/m")(show)))
    for name in ("alice", "bob"):
        client.force_login(User.objects.create_user(name))
        assert statuses(client.get, "/a/", 2) == [200, 403]


def test_an_empty_value_from_a_function_is_one_counter(either, serve, client):
    serve(path("a/", either.ratelimit(key=lambda group, request: "", rate="1/m")(show)))
    assert [client.get("/a/", REMOTE_ADDR=f"192.0.2.{n}").status_code for n in (1, 2)] == [200, 403]


@pytest.mark.parametrize("rate", [plan, f"{__name__}.plan"])
def test_rate_functions(either, serve, client, rate):
    serve(path("a/", either.ratelimit(key="ip", rate=rate)(show)))
    assert statuses(client.get, "/a/", 2) + statuses(client.get, "/a/?free", 1) == [200, 403, 200]


def test_methods_count_apart(either, serve, client):
    reads = either.ratelimit(key="ip", rate="1/m", method="get")
    writes = either.ratelimit(key="ip", rate="1/m", method=either.ratelimit.UNSAFE)
    serve(path("a/", reads(writes(show))))
    sends = [client.get, client.get, client.post, client.delete, client.options]
    assert [send("/a/").status_code for send in sends] == [200, 403, 200, 403, 200]


def test_limited_stays_set_by_an_outer_decorator(either, serve, client):
    tight, loose = (either.ratelimit(key="ip", rate=r, block=False) for r in ("1/m", "9/m"))
    serve(path("a/", tight(loose(show))))
    assert [client.get("/a/").content for _ in range(2)] == [b"False", b"True"]


@pytest.mark.parametrize(("group", "expected"), [(None, 200), ("both", 403)])
def test_a_group_is_shared(either, serve, client, group, expected):
    limit = either.ratelimit(group, "ip", "1/m")
    serve(path("a/", limit(show)), path("b/", limit(other)))
    assert [client.get(url).status_code for url in ("/a/", "/b/")] == [200, expected]


def test_method_decorator(either, serve, client):
    @method_decorator(either.ratelimit(key="ip", rate="1/m"), name="dispatch")
    class First(View):
        get = staticmethod(show)

    class Second(First):
        pass

    serve(path("a/", First.as_view()), path("b/", Second.as_view()))
    assert statuses(client.get, "/a/", 2) == statuses(client.get, "/b/", 2) == [200, 403]


@pytest.mark.parametrize("limit", [0, 2])
def test_usage_includes_refused_tries(either, store, rf, clock, limit):
    asking = {"request": rf.get("/"), "group": "g", "key": "ip", "rate": (limit, 60)}
    for count in range(30):  # Past the point where the flood shield starts to answer.
        usage = either.get_usage(**asking)
        assert 0 <= usage.pop("time_left") <= 60
        assert usage == {"count": count, "limit": limit, "should_limit": count > limit}
        assert either.is_ratelimited(**asking) == (count > limit)
        if count % 2:
            assert either.get_usage(**asking, increment=True)["count"] == count + 1
        else:
            assert either.is_ratelimited(**asking, increment=True) == (count >= limit)
    clock.tick(60)
    assert either.get_usage(**asking)["count"] == 0


def test_usage_reads_the_decorators_counter(either, rf):
    request = rf.get("/")
    request.user = AnonymousUser()
    view = either.ratelimit(key="ip", rate="1/m")(show)
    view(request)
    with pytest.raises(either.Ratelimited):
        view(request)
    assert either.get_usage(request, fn=view, key="user_or_ip", rate="1/m")["count"] == 2
    assert either.get_usage(request, fn=view, key="ip", rate="1/m", method="POST") is None
    with pytest.raises(ImproperlyConfigured, match="group"):
        either.get_usage(request, key="ip", rate="1/m")


def test_enable_and_exception_class_settings(either, settings, rf):
    view = either.ratelimit(key="ip", rate="0/m")(show)
    settings.RATELIMIT_EXCEPTION_CLASS = "builtins.OverflowError"
    with pytest.raises(OverflowError):
        view(rf.get("/"))
    settings.RATELIMIT_ENABLE = False
    assert view(rf.get("/")).content == b"False"


@pytest.mark.parametrize("source", ["HTTP_X_REAL_IP", real_ip, f"{__name__}.real_ip"])
def test_ip_meta_key_setting(either, settings, serve, client, source):
    settings.RATELIMIT_IP_META_KEY = source
    serve(path("a/", either.ratelimit(key="ip", rate="1/m")(show)))
    answers = [client.get("/a/", HTTP_X_REAL_IP=f"192.0.2.{n}").status_code for n in (1, 1, 2)]
    assert answers == [200, 403, 200]


@pytest.mark.parametrize(
    ("key", "rate"), [(None, "1/m"), ("cookie:a", "1/m"), ("ip", "5.5/m"), ("ip", "5/fortnight")]
)
def test_bad_arguments_fail_at_start_up(key, rate):
    with pytest.raises(ImproperlyConfigured, match="is not a"):
        compat.ratelimit(key=key, rate=rate)(show)


def test_an_async_view(serve, async_client):
    @compat.ratelimit(key="user", rate="1/m")
    async def view(request):
        return HttpResponse()

    serve(path("a/", view))
    assert statuses(async_to_sync(async_client.get), "/a/", 2) == [200, 403]


def test_counts_survive_a_rollback(atomic_requests, serve, client):
    @compat.ratelimit(key="ip", rate="2/m")
    def view(request):
        Group.objects.create(name="rolled back")
        raise ValueError

    serve(path("a/", view))
    client.raise_request_exception = False
    assert statuses(client.get, "/a/", 3) == [500, 500, 403]
    assert not Group.objects.exists()


def test_a_posted_value_is_folded_and_never_stored(serve, client):
    serve(path("a/", compat.ratelimit(key="post:password", rate="1/m")(show)))
    answers = [client.post("/a/", {"password": each}).status_code for each in ("tulip", " TULIP")]
    assert (answers, labels()) == ([200, 403], ["post:password"])


@pytest.mark.parametrize(
    ("policy", "counts"), [("fallback", [1, 2, 3]), ("deny", [0] * 3), ("allow", [None] * 3)]
)
def test_an_outage_follows_on_error(configure, rf, policy, counts):
    configure(STORE="redis", REDIS_URL=f"redis://127.0.0.1:{reserve_port()}", ON_ERROR=policy)
    usages = [compat.get_usage(rf.get("/"), "g", None, "ip", "1/m", ALL, True) for _ in counts]
    assert [usage and usage["count"] for usage in usages] == counts


def test_compat_is_ratelimited_works_in_an_async_view_as_the_original_does(serve):
    def view_with(ask):
        async def view(request):
            limited = ask(request, group="g", key="ip", rate="5/m", increment=True)
            return HttpResponse(status=403 if limited else 200)

        return view

    serve(
        path("old/", view_with(core.is_ratelimited)), path("new/", view_with(compat.is_ratelimited))
    )
    get = async_to_sync(AsyncClient().get)
    assert [get(url).status_code for url in ("/old/", "/new/")] == [200, 200]


@pytest.mark.parametrize("rate", [(2, 86400.0), (sys.maxsize, 60)])
def test_a_rate_function_may_give_any_two_numbers(either, rf, rate):
    options = {"group": "g", "key": "ip", "rate": lambda group, request: rate, "increment": True}
    usage = [either.get_usage(rf.get("/"), **options) for _ in range(3)][-1]
    assert (usage["count"], usage["limit"], usage["should_limit"]) == (3, rate[0], rate[0] == 2)


@dataclass
class UnhashableKey:
    value: str

    def __call__(self, group, request):
        return self.value


def test_a_key_may_be_unhashable(either, rf):
    options = {"group": "g", "rate": "1/m", "increment": True}
    seen = [either.is_ratelimited(rf.get("/"), key=UnhashableKey(v), **options) for v in "aba"]
    assert seen == [False, False, True]


@pytest.mark.parametrize("key", ["ip", "header:x-key", lambda group, request: "x"])
def test_a_request_may_be_a_mock(either, key):
    def request():
        return Mock(method="GET", META={"REMOTE_ADDR": "192.0.2.1", "HTTP_X_KEY": "k"})

    view = either.ratelimit(group="g", key=key, rate="2/m")(lambda request: HttpResponse())
    assert view(request()).status_code == 200
    assert not either.is_ratelimited(request(), "g", key=key, rate="2/m", increment=True)
    with pytest.raises(either.Ratelimited):
        view(request())


@pytest.mark.stores("redis")
def test_refusals_through_get_usage_write_the_audit_log_once(store, rf):
    with CaptureQueriesContext(connection) as queries:
        for _ in range(101):
            usage = compat.get_usage(rf.get("/"), "g", key="ip", rate="1/m", increment=True)
    assert usage["count"] == 101
    writes = [each for each in queries if each["sql"].startswith(("INSERT", "UPDATE"))]
    assert len(writes) == AuditEntry.objects.count() == 1
