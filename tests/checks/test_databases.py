"""Databases whose settings would lose counts, or the site's writes."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.contrib.auth.models import Group
from django.db import connections, transaction
from django.http import HttpResponse
from django.test import Client
from django.urls import path
from django.utils.decorators import method_decorator
from django.views import View
from ninja import NinjaAPI
from ninja.decorators import decorate_view
from rest_framework.views import APIView

from django_ratelimit_guard import ratelimit
from django_ratelimit_guard.contrib import drf, ninja
from tests.checks.helpers import assert_only, found


def change(monkeypatch, **values):
    for name, value in values.items():
        monkeypatch.setitem(connections["default"].settings_dict, name, value)


@pytest.fixture
def immediate(atomic_requests, monkeypatch):
    options = connections["default"].settings_dict["OPTIONS"]
    change(monkeypatch, OPTIONS={**options, "transaction_mode": "immediate", "timeout": 60})


def test_autocommit_off(monkeypatch, configure):
    change(monkeypatch, AUTOCOMMIT=False)
    assert_only("W014", "second alias with AUTOCOMMIT on")
    configure(STORE="local")
    assert found() == []


def test_sqlite_with_atomic_requests(atomic_requests):
    assert_only("W013", "'transaction_mode': 'IMMEDIATE'")


def drf_view(**attributes):
    def post(self, request):
        Group.objects.create(name=request.GET["name"])
        return HttpResponse(status=201)

    return type("Insert", (APIView,), {"post": post, **attributes}).as_view()


def test_with_that_advice_no_write_fails(immediate, serve):
    def post(name):
        try:
            return Client().post(f"/?name={name}").status_code
        finally:
            connections.close_all()

    assert found() == []
    serve(path("", drf_view(throttle_classes=[drf.throttle("999/h")])))
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(post, range(40))) == [201] * 40


def ninja_urls(decorate=lambda function: function, **options):
    api = NinjaAPI(urls_namespace=f"checked-{id(decorate)}-{id(options)}")
    api.get("/x", **options)(decorate(lambda request: "ok"))
    return api.urls


def on_method(name):
    page = type("Page", (View,), {"get": lambda self, request: HttpResponse()})
    return method_decorator(ratelimit("2/m"), name=name)(page).as_view()


INSIDE = {
    "under @api.get": lambda: ninja_urls(ratelimit("2/m")),
    "decorate_view": lambda: ninja_urls(decorate_view(ratelimit("2/m"))),
    "Ninja's throttle": lambda: ninja_urls(throttle=ninja.throttle("2/m")),
    "DRF's throttle": lambda: drf_view(throttle_classes=[drf.throttle("2/m")]),
    "method": lambda: on_method("get"),
}
OUTSIDE = {
    "no limit": ninja_urls,
    "dispatch": lambda: on_method("dispatch"),
    "whole view": lambda: ratelimit("2/m")(drf_view()),
    "opted out": lambda: transaction.non_atomic_requests(on_method("get")),
}


@pytest.mark.parametrize("way", INSIDE)
def test_a_limit_inside_the_requests_transaction(immediate, serve, configure, way):
    serve(path("api/", INSIDE[way]()))
    assert_only("W015", "the view at /api/")
    configure(STORE="local")
    assert found() == []


@pytest.mark.parametrize("way", OUTSIDE)
def test_a_limit_outside_it(immediate, serve, way):
    serve(path("api/", OUTSIDE[way]()))
    assert found() == []
