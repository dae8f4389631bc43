"""Our sync functions, called on the event loop, while an async receiver listens."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest
from django.contrib.auth.models import User
from django.http import HttpResponse
from django.test import AsyncClient
from django.urls import path
from ninja import NinjaAPI

from django_ratelimit_guard import compat
from django_ratelimit_guard.contrib.ninja import throttle
from django_ratelimit_guard.signals import limit_exceeded


async def asks_compat(request):
    refused = compat.is_ratelimited(request, "g", key="ip", rate="1/3650d", increment=True)
    return HttpResponse(status=429 if refused else 200)


@pytest.mark.parametrize("url", ["/compat", "/api/ninja"])
def test_an_async_receiver_does_not_freeze_the_loop(serve, request, url):
    api, heard = NinjaAPI(urls_namespace=uuid4().hex), []

    @api.get("/ninja", throttle=throttle("1/3650d"))
    async def operation(request):
        return {}

    async def receiver(decision, **kwargs):
        heard.append((decision.allowed, await User.objects.acount()))

    async def twice():
        return [(await AsyncClient().get(url)).status_code for _ in range(2)]

    serve(path("compat", asks_compat), path("api/", api.urls))
    limit_exceeded.connect(receiver)
    request.addfinalizer(lambda: limit_exceeded.disconnect(receiver))
    assert ThreadPoolExecutor(1).submit(asyncio.run, twice()).result(timeout=30) == [200, 429]
    assert heard == [(False, 0)]
