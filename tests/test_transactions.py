"""Counts survive a rollback, and the view stays as atomic as it was."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.contrib.auth.models import Group
from django.db import connection, connections, transaction
from django.http import HttpResponse
from django.urls import path
from django.utils.decorators import method_decorator
from django.views import View

from django_ratelimit_guard import (
    Limit,
    RateLimitExceeded,
    get_decision,
    ratelimit,
)
from django_ratelimit_guard.models import Counter
from tests.serving.helpers import at_root, is_200, passes, records, statuses
from tests.support.tables import database_alias

pytestmark = [
    pytest.mark.usefixtures("clock", "error_pages"),
    pytest.mark.stores("sqlite", "postgres", "mariadb"),
]


@pytest.fixture
def alias(store, settings, monkeypatch):
    """The counters' database, with ATOMIC_REQUESTS."""
    name = settings.RATELIMIT_GUARD["DATABASE"]
    monkeypatch.setitem(connections.settings[name], "ATOMIC_REQUESTS", True)
    return name


def write_and_fail(alias):
    def view(request):
        groups = Group.objects.using(alias)
        groups.create(name=str(groups.count()))
        raise ZeroDivisionError

    return view


def as_class(view, base=View):
    return type("Page", (base,), {"get": lambda self, request: view(request)})


def on(name, rule, view, base=View):
    return method_decorator(rule, name=name)(as_class(view, base)).as_view()


OUTSIDE = {
    "function": lambda rule, view: rule(view),
    "stacked": lambda rule, view: rule(ratelimit("99/h")(view)),
    "class": lambda rule, view: rule(as_class(view)).as_view(),
    "as_view": lambda rule, view: rule(as_class(view).as_view()),
    "dispatch": lambda rule, view: on("dispatch", rule, view),
    "class and dispatch": lambda rule, view: rule(on("dispatch", ratelimit("99/h"), view)),
}
INSIDE = {
    "method": lambda rule, view: on("get", rule, view),
    "called by another view": lambda rule, view: lambda request: rule(view)(request),
}
WAYS = OUTSIDE | INSIDE


@pytest.mark.parametrize("way", WAYS)
def test_the_count_stays_and_the_views_writes_go(alias, serve, client, caplog, way):
    serve(at_root(WAYS[way](ratelimit("5/m"), write_and_fail(alias))))
    assert statuses(client.get, 6) == [500] * 5 + [429]
    assert not Group.objects.using(alias).exists()
    assert sum("['DATABASE']" in each for each in caplog.messages) == (way in INSIDE)


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("way", ["rules", "function", "method"])
def test_under_either_handler(alias, configure, serve, any_client, way):
    view = write_and_fail(alias)
    if way == "rules":
        configure(RULES={"*": "2/m"})
    serve(at_root(view if way == "rules" else WAYS[way](ratelimit("2/m"), view)))
    assert statuses(any_client.get, 3) == [500, 500, 429]
    assert not Group.objects.exists()


@pytest.mark.parametrize("where", ["dispatch", "get"])
def test_a_rollback_by_drf(alias, serve, client, where):
    from rest_framework.exceptions import ParseError
    from rest_framework.views import APIView

    def view(request):
        Group.objects.using(alias).create(name="lost")
        raise ParseError

    serve(at_root(on(where, ratelimit("5/m"), view, APIView)))
    assert statuses(client.get, 6) == [400] * 5 + [429]
    assert not Group.objects.using(alias).exists()


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("on_class", [False, True])
def test_a_view_that_opted_out_stays_out(alias, serve, client, order, on_class):
    outer, inner = [transaction.non_atomic_requests(alias), ratelimit("2/m")][::order]
    view = write_and_fail(alias)
    serve(at_root(on("dispatch", [outer, inner], view) if on_class else outer(inner(view))))
    assert statuses(client.get, 3) == [500, 500, 429]
    assert Group.objects.using(alias).count() == 2


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(("using", "writes_stay"), [("other", False), ("default", True)])
def test_an_opt_out_that_makes_a_new_set(alias, serve, client, caplog, using, writes_stay):
    view = ratelimit("2/m")(write_and_fail(alias))
    view._non_atomic_requests = view._non_atomic_requests | {using}  # As Django 6.2 does it.
    serve(at_root(view))
    assert statuses(client.get, 3) == [500, 500, 429]
    assert Group.objects.exists() == writes_stay
    assert "['DATABASE']" not in caplog.text  # It was counted outside the transaction.


@pytest.mark.stores("redis", "local")
def test_other_stores_leave_the_transaction_to_django(store, serve, client, monkeypatch):
    monkeypatch.setitem(connections.settings["default"], "ATOMIC_REQUESTS", True)
    serve(at_root(ratelimit("2/m")(write_and_fail("default"))))
    assert statuses(client.get, 3) == [500, 500, 429]
    assert not Group.objects.exists()


@pytest.mark.stores("postgres", "mariadb")
def test_a_second_alias_counts_at_once(alias, configure, serve, client, caplog):
    def view(request):
        assert [each.state.used for each in records()] == [1]
        return write_and_fail(alias)(request)

    with database_alias("second", {**connections.settings[alias], "ATOMIC_REQUESTS": False}):
        configure(DATABASE="second")
        serve(at_root(on("get", ratelimit("1/m"), view)))
        client.raise_request_exception = True
        with pytest.raises(ZeroDivisionError):
            client.get("/")
        assert client.get("/").status_code == 429
        connections["second"].close()
    assert not Group.objects.using(alias).exists()
    assert "['DATABASE']" not in caplog.text


def lock_every_counter(alias):
    """From another connection. Fails at once if the request holds a lock."""

    def lock():
        with transaction.atomic(alias):
            return len(Counter.objects.using(alias).select_for_update(nowait=True))

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(lock).result()


@pytest.mark.stores("postgres", "mariadb")
@pytest.mark.parametrize("way", ["function", "stacked", "dispatch", "method"])
@pytest.mark.parametrize("refund", [False, True])
def test_no_row_is_locked_while_the_view_runs(alias, serve, client, way, refund):
    def view(request):
        assert connections[alias].in_atomic_block
        if refund and request.GET:
            get_decision(request).refund()
        return HttpResponse(lock_every_counter(alias))

    serve(at_root(WAYS[way](ratelimit("5/m", "9/h"), view)))
    assert client.get("/").status_code == 200
    assert int(client.get("/?again").content) >= 2


@pytest.mark.parametrize("way", ["function", "method"])
def test_successes_are_refunded(alias, serve, client, way):
    serve(at_root(WAYS[way](ratelimit("1/m", succeeded=is_200), lambda request: HttpResponse())))
    assert passes(client.get, 3) == 3


def test_hit_is_part_of_the_callers_transaction(alias):
    limit = Limit("1/m", name="n")
    with transaction.atomic(alias):
        assert [limit.hit("x").allowed for _ in range(2)] == [True, False]
        transaction.set_rollback(True, alias)
    assert limit.hit("x")


@pytest.mark.stores("sqlite", "local")
def test_a_raised_refusal_rolls_the_views_writes_back(store, serve, client, monkeypatch):
    monkeypatch.setitem(connections.settings["default"], "ATOMIC_REQUESTS", True)

    @ratelimit("100/m")
    def order(request):
        Group.objects.create(name="half an order")
        raise RateLimitExceeded(Limit("0/m", name="never").hit(request))

    serve(path("x/", order))
    assert client.post("/x/").status_code == 429
    assert not Group.objects.exists()


def test_a_postponed_count_follows_on_error_when_writes_fail(serve, client, clock, monkeypatch):
    class Page(View):
        @method_decorator(ratelimit("2/h"))
        def get(self, request):
            return HttpResponse("ok")

    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    serve(path("x/", Page.as_view()))
    connection.cursor().execute("PRAGMA query_only = ON")
    try:
        statuses = [client.get("/x/").status_code for _ in range(20)]
    finally:
        connection.cursor().execute("PRAGMA query_only = OFF")
    assert statuses.count(200) <= 5
