import pytest
from django.contrib.auth.models import AnonymousUser, Group, User
from django.core.exceptions import ImproperlyConfigured
from django.urls import path
from django.utils.decorators import method_decorator
from rest_framework.authentication import BaseAuthentication
from rest_framework.decorators import action, api_view, throttle_classes
from rest_framework.exceptions import ValidationError
from rest_framework.response import Response
from rest_framework.routers import DefaultRouter
from rest_framework.test import APIRequestFactory
from rest_framework.views import APIView
from rest_framework.viewsets import ViewSet

from django_ratelimit_guard import Limit, get_decision, ratelimit
from django_ratelimit_guard.contrib.drf import throttle
from tests.contrib.helpers import labels, statuses
from tests.support.servers import reserve_port

pytestmark = pytest.mark.usefixtures("clock")


class HeaderAuthentication(BaseAuthentication):
    def authenticate(self, request):
        if name := request.headers.get("X-User"):
            return User.objects.get(username=name), None
        if key := request.headers.get("X-Key"):
            return AnonymousUser(), key
        return None


class Things(APIView):
    authentication_classes = [HeaderAuthentication]

    def get(self, request):
        return Response({"allowed": get_decision(request).allowed})

    def post(self, request):
        Group.objects.get_or_create(name="rolled back")
        raise ValidationError("no")


def throttled(*throttles):
    return Things.as_view(throttle_classes=throttles)


def test_refusal_is_drfs_own_with_our_headers(serve, client, clock):
    serve(path("a/", throttled(throttle("2/m"))))
    assert client.get("/a/")["X-RateLimit-Remaining"] == "1"
    assert statuses(client.get, "/a/", 2) == [200, 429]
    clock.tick(59)
    refusal = client.get("/a/")
    assert "throttled" in refusal.json()["detail"]
    assert (refusal["Retry-After"], refusal["X-RateLimit-Limit"]) == ("1", "2")
    clock.tick(1)
    assert client.get("/a/").status_code == 200


def test_without_the_middleware_only_retry_after_is_sent(no_middleware, serve, client):
    serve(path("a/", throttled(throttle("0/m"))))
    refusal = client.get("/a/")
    assert (refusal.status_code, refusal["Retry-After"]) == (429, "60")
    assert "RateLimit" not in refusal


@pytest.mark.parametrize("given", [Limit("1/m", "user"), Limit("1/m", ("user", "global"))])
def test_user_key_is_the_user_or_the_token_or_the_address(serve, client, given):
    serve(path("a/", throttled(throttle(given))))
    User.objects.create_user("alice")
    for headers in ({"X-User": "alice"}, {"X-Key": "a" * 32}, {"X-Key": "b" * 32}, {}):
        assert statuses(client.get, "/a/", 2, headers=headers) == [200, 429]
    shown = [label.split(",")[0] for label in labels()]
    assert shown == ["127.0.0.1", "aaaa…", "alice", "bbbb…"]


def test_a_named_limit_has_one_counter_in_and_outside_the_throttle(serve, client):
    limit = Limit("2/m", "user", name="api")
    serve(path("a/", throttled(throttle(limit))), path("b/", throttled(throttle(limit))))
    alice = User.objects.create_user("alice")
    for url in ("/a/", "/b/"):
        assert client.get(url, headers={"X-User": "alice"}).status_code == 200
    assert not limit.peek(alice.pk)


def test_unnamed_limits_count_per_view(serve, client):
    shared = throttle("1/m")
    first = throttled(shared)
    serve(path("a/", first), path("alias/", first), path("b/", throttled(shared)))
    assert [client.get(url).status_code for url in ("/a/", "/alias/", "/b/")] == [200, 429, 200]


def test_throttles_of_one_view_count_apart(serve, client):
    serve(path("a/", throttled(throttle("9/m", methods="GET"), throttle("1/m", methods="POST"))))
    assert statuses(client.get, "/a/", 3) == [200] * 3
    assert statuses(client.post, "/a/", 2) == [400, 429]


def test_throttles_picked_per_request_count_apart(serve, client):
    class Picking(Things):
        def get_throttles(self):
            return [throttle("9/m" if self.request.method == "GET" else "1/m")()]

    serve(path("a/", Picking.as_view()))
    assert statuses(client.get, "/a/", 3) == [200] * 3
    assert statuses(client.post, "/a/", 2) == [400, 429]


def test_a_changed_number_applies_to_running_counts(serve, client):
    serve(path("a/", throttled(throttle("9/m"))))
    assert statuses(client.get, "/a/", 2) == [200, 200]
    serve(path("new/", throttled(throttle("5/m"))), path("a/", throttled(throttle("3/m"))))
    assert statuses(client.get, "/a/", 2) == [200, 429]


def test_viewset_routes_count_apart_but_not_by_id_or_format(serve, client):
    class Books(ViewSet):
        throttle_classes = [throttle("1/m")]

        def retrieve(self, request, pk, format=None):
            return Response()

        @action(detail=False, throttle_classes=[throttle("1/m")])
        def export(self, request):
            return Response()

    router = DefaultRouter()
    router.register("books", Books, "book")
    serve(*router.urls)
    urls = ["/books/1/", "/books/2/", "/books/1.json", "/books/export/", "/books/export/"]
    assert [client.get(url).status_code for url in urls] == [200, 429, 429, 200, 429]


def test_a_view_called_directly_with_one_request_object():
    @api_view()
    @throttle_classes([throttle("2/m")])
    def view(request):
        return Response()

    assert statuses(view, APIRequestFactory().get("/"), 3) == [200, 200, 429]


def test_counts_survive_drfs_rollback(atomic_requests, serve, client):
    serve(path("a/", throttled(throttle("2/m"))))
    assert statuses(client.post, "/a/", 4) == [400, 400, 429, 429]
    assert not Group.objects.exists()


def test_block_false_runs_the_view(serve, client):
    serve(path("a/", throttled(throttle("1/m", block=False))))
    assert [client.get("/a/").json()["allowed"] for _ in range(2)] == [True, False]


def test_field_key_reads_a_json_body(serve, client):
    serve(path("a/", throttled(throttle("1/m", key="field:email"))))
    bodies = [{"email": email} for email in ("a@example.com", " A@example.com", "b@example.com")]
    answers = [client.post("/a/", body, "application/json").status_code for body in bodies]
    assert answers == [400, 429, 400]


def test_a_body_that_cannot_be_counted_is_drfs_400(settings, serve, client):
    settings.DATA_UPLOAD_MAX_MEMORY_SIZE = 10
    serve(path("a/", throttled(throttle("1/m", key="field:email"))))
    answer = client.post("/a/", {"email": "a@example.com"}, "application/json")
    assert (answer.status_code, list(answer.json())) == (400, ["detail"])


def test_deny_during_an_outage_is_a_503(configure, serve, client):
    configure(STORE="redis", REDIS_URL=f"redis://127.0.0.1:{reserve_port()}")
    serve(path("a/", throttled(throttle("5/m", on_error="deny"))))
    assert client.get("/a/").status_code == 503


@pytest.mark.parametrize(
    ("rate", "options", "words"),
    [("5/fortnight", {}, "fortnight"), ("5/m", {"succeeded": lambda a, b: True}, "ratelimit")],
)
def test_bad_arguments_fail_at_once(rate, options, words):
    with pytest.raises(ImproperlyConfigured, match=words):
        throttle(rate, **options)


@ratelimit("2/m")
class LimitedClass(Things):
    pass


@method_decorator(ratelimit("2/m"), name="post")
class LimitedMethod(Things):
    pass


@ratelimit("2/m")
@api_view(["POST"])
def limited_outside(request):
    raise ValidationError("no")


@api_view(["POST"])
@ratelimit("2/m")
def limited_inside(request):
    raise ValidationError("no")


@pytest.mark.parametrize(
    "view", [LimitedClass.as_view(), LimitedMethod.as_view(), limited_outside, limited_inside]
)
def test_ratelimit_on_drf_views(atomic_requests, serve, client, view):
    serve(path("a/", view))
    assert statuses(client.post, "/a/", 3) == [400, 400, 429]
    assert not Group.objects.exists()
