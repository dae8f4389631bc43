"""`succeeded` and `clear_on_success`, on any limit."""

import pytest
from django.http import HttpResponse
from django.urls import path

from django_ratelimit_guard import ratelimit
from tests.login.browsers import Browser


@pytest.fixture(params=["sync", "async", "sync rule", "async rule"])
def send(request, serve, configure, clock):
    """Limits a view that answers as it is told, and returns a function that posts to it."""

    def view(request):
        clock.tick(int(request.POST["takes"]))
        if request.POST["takes"] != "0":
            post(401, 401)
        return HttpResponse(status=int(request.POST["status"]))

    async def async_view(request):
        return HttpResponse(status=int(request.POST["status"]))

    def post(*statuses, takes=0):
        forms = [{"status": status, "takes": takes} for status in statuses]
        return [Browser().post(f"/{kind}/", form).status_code for form in forms]

    def limit(**options):
        rule = ratelimit("2/m", succeeded=lambda _, answer: answer.status_code == 200, **options)
        chosen = async_view if kind == "async" else view
        configure(RULES={"*": rule} if as_rule else {})
        serve(path(f"{kind}/", chosen if as_rule else rule(chosen)))
        return post

    kind, _, as_rule = request.param.partition(" ")
    return limit


@pytest.mark.stores("sqlite", "redis")
def test_a_success_refunds_only_itself(store, send):
    assert send()(401, 200, 200, 200, 401, 200) == [401, 200, 200, 200, 401, 429]


@pytest.mark.stores("sqlite", "redis")
def test_clear_on_success_empties_the_counter(store, send):
    assert send(clear_on_success=True)(401, 200, 401, 401, 200) == [401, 200, 401, 401, 429]


def test_an_exception_is_a_failure(send):
    post = send()
    for _ in range(2):
        with pytest.raises(ValueError, match="no number"):
            post("no number")
    assert post(200) == [429]


@pytest.mark.parametrize("send", ["sync"], indirect=True)
def test_a_slow_success_is_not_refunded_to_the_next_window(store, send):
    post = send()
    assert post(200, takes=61) == [200]  # Two others fail while it runs.
    assert post(200) == [429]
