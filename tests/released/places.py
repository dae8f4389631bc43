"""A site with an unnamed limit in every kind of place.

Names, URL patterns and this module's path are part of the recorded keys, so none may change.
"""

from functools import partial

from django.http import HttpResponse
from django.urls import include, path, re_path
from django.utils.decorators import method_decorator
from django.views import View
from django.views.decorators.cache import never_cache
from django.views.generic import RedirectView
from ninja import NinjaAPI
from ninja.decorators import decorate_view
from rest_framework.decorators import api_view, throttle_classes
from rest_framework.response import Response
from rest_framework.views import APIView
from rest_framework.viewsets import ViewSet

from django_ratelimit_guard import Limit, client_ip, compat, ratelimit
from django_ratelimit_guard.contrib import drf, ninja

once = ratelimit("1/m")


def plain(request, **kwargs):
    return HttpResponse()


def named(name):
    """A new function view, as if `def` had made it under this name."""

    def view(request, **kwargs):
        return HttpResponse()

    view.__name__ = view.__qualname__ = name
    return view


@once
async def coroutine(request):
    return HttpResponse()


def closure():
    @once
    def view(request):
        return HttpResponse()

    return view


def behind_a_wrapper(view):
    return lambda request: view(request)


class Page(View):
    def get(self, request, **kwargs):
        return HttpResponse()


@once
class Decorated(Page):
    pass


class Heir(Decorated):
    pass


@once
class RoutedTwice(Page):
    pass


@ratelimit("9/h")
@once
class Stacked(Page):
    pass


class Wrapped(Page):
    pass


@method_decorator(once, name="dispatch")
class Dispatch(Page):
    pass


class DispatchHeir(Dispatch):
    pass


@method_decorator([ratelimit("9/h"), once], name="dispatch")
class DispatchStacked(Page):
    pass


class Method(View):
    @method_decorator(once)
    def get(self, request):
        return HttpResponse()


class BareMethod(View):
    @once
    def get(self, request):
        return HttpResponse()


class AsyncMethod(View):
    @once
    async def get(self, request):
        return HttpResponse()


@method_decorator(once, name="dispatch")
class AsyncDispatch(View):
    async def get(self, request):
        return HttpResponse()


class Handler:
    def __call__(self, request):
        return HttpResponse()

    def bound(self, request):
        return HttpResponse()

    @method_decorator(once)
    def decorated(self, request):
        return HttpResponse()


def tenant(request, value="acme"):
    return value


class Tenant:
    def __call__(self, request):
        return "acme"

    def read(self, request):
        return "acme"


class Api(APIView):
    def get(self, request):
        return Response()


@once
class ApiDecorated(Api):
    pass


class ApiThrottled(Api):
    throttle_classes = [drf.throttle("9/h"), drf.throttle("1/m", key="user")]


class ApiChoosing(Api):
    def get_throttles(self):
        return [drf.throttle("1/m")()]


class Things(ViewSet):
    throttle_classes = [drf.throttle("1/m")]

    def list(self, request):
        return Response()


@api_view()
@throttle_classes([drf.throttle("1/m")])
def api_throttled(request):
    return Response()


@once
@api_view()
def api_decorated(request):
    return Response()


api = NinjaAPI(urls_namespace="released")


@api.get("/throttled", throttle=[ninja.throttle("9/h"), ninja.throttle("1/m", key="user")])
def ninja_throttled(request):
    return ""


@api.get("/async", throttle=ninja.throttle("1/m"))
async def ninja_async(request):
    return ""


@api.get("/decorated")
@once
def ninja_decorated(request):
    return ""


@api.get("/decorate-view")
@decorate_view(once)
def ninja_decorate_view(request):
    return ""


NINJA_URLS = api.urls


def compat_key(group, request):
    return "acme"


class CompatMethod(View):
    @method_decorator(compat.ratelimit(key="ip", rate="1/m"))
    def get(self, request):
        return HttpResponse()


def compat_call(request):
    limited = compat.is_ratelimited(request, group="calls", key="ip", rate="1/m", increment=True)
    return HttpResponse(status=403 if limited else 200)


KEYS = {
    "user": "user",
    "global": "global",
    "route": "route",
    "field": "field:email",
    "header": "header:X-Api-Key",
    "query": "query:token",
    "tuple": ("user", "ip", tenant),
    "client-ip": client_ip,
    "function": tenant,
    "lambda": lambda request: "acme",
    "partial": partial(tenant, value="other"),
    "object": Tenant(),
    "method": Tenant().read,
}
COMPAT = {
    "ip": {"key": "ip"},
    "user": {"key": "user_or_ip"},
    "get": {"key": "get:token"},
    "post": {"key": "post:email"},
    "header": {"key": "header:x-api-key"},
    "function": {"key": compat_key},
    "dotted": {"key": f"{__name__}.compat_key"},
    "group": {"key": "ip", "group": "search", "method": ["GET", "POST"]},
}


def views():
    """Made on demand, since namesakes that outlived the test would trip a system check."""
    at_two_urls = once(named("at_two_urls"))
    return {
        "function": once(named("function")),
        "coroutine": coroutine,
        "stacked": ratelimit("9/m")(once(named("stacked"))),
        "over-another-decorator": once(never_cache(named("over"))),
        "under-another-decorator": never_cache(once(named("under"))),
        "two-limits": ratelimit("9/m", "1/m", Limit("9/h", key="user"))(named("two_limits")),
        "sliding": ratelimit("1/m", algorithm="sliding")(named("sliding")),
        "token-bucket": ratelimit("1/m", algorithm="token_bucket")(named("token_bucket")),
        "rate-function": ratelimit(lambda request: "1/m")(named("rate_function")),
        "with-a-name": ratelimit("1/m", "9/h", name="search")(named("with_a_name")),
        "two-urls/b": at_two_urls,
        "two-urls/a": at_two_urls,
        "namesake/a": closure(),
        "namesake/b": closure(),
        "namesake/unrouted": behind_a_wrapper(closure()),
        "decorated-per-request": lambda request: once(named("per_request"))(request),
        "partial": once(partial(plain, page=1)),
        "object": once(Handler()),
        "bound-method": once(Handler().bound),
        "method-of-a-plain-object": Handler().decorated,
        "class": Decorated.as_view(),
        "class/heir": Heir.as_view(),
        "class/a": RoutedTwice.as_view(),
        "class/b": RoutedTwice.as_view(),
        "class/stacked": Stacked.as_view(),
        "as-view": once(Wrapped.as_view()),
        "as-view/a": once(Page.as_view()),
        "as-view/b": once(Page.as_view()),
        "as-view/django": once(RedirectView.as_view(url="/")),
        "dispatch/a": Dispatch.as_view(),
        "dispatch/b": Dispatch.as_view(),
        "dispatch/heir": DispatchHeir.as_view(),
        "dispatch/stacked": DispatchStacked.as_view(),
        "dispatch/async": AsyncDispatch.as_view(),
        "method": Method.as_view(),
        "method/bare": BareMethod.as_view(),
        "method/async": AsyncMethod.as_view(),
        "drf/class": ApiDecorated.as_view(),
        "drf/function": api_decorated,
        "drf/throttled": ApiThrottled.as_view(),
        "drf/throttled-function": api_throttled,
        "drf/get-throttles": ApiChoosing.as_view(),
        "drf/viewset": Things.as_view({"get": "list"}),
        "compat/method": CompatMethod.as_view(),
        "compat/call": compat_call,
        **{f"key/{n}": ratelimit("1/m", key=key)(named(f"key_{n}")) for n, key in KEYS.items()},
        **{
            f"compat/{n}": compat.ratelimit(rate="1/m", **c)(named(f"compat_{n}"))
            for n, c in COMPAT.items()
        },
    }


RULES = {
    "rules:by-name": "1/m",
    "/rules/path": ratelimit("1/m", key=client_ip),
    "/rules/prefix/*": ["9/h", Limit("1/m", key="user")],
    "*": "1/m",
}
rule_patterns = [
    path("name", plain, name="by-name"),
    path("path", plain),
    path("prefix/x", plain),
    path("other", plain),
]


def site():
    """The URL patterns, and a URL for each place. Those of RULES come last."""
    routed = views()
    patterns = [
        *(path(route, view) for route, view in routed.items()),
        path("key/path/<slug>", ratelimit("1/m", key="path:slug")(named("key_path"))),
        re_path(r"^included/", include([path("<int:pk>", once(Page.as_view()))])),
        path("ninja/", NINJA_URLS),
        path("rules/", include((rule_patterns, "rules"))),
    ]
    return patterns, [
        *routed,
        *("key/path/x", "included/1"),
        *("ninja/throttled", "ninja/async", "ninja/decorated", "ninja/decorate-view"),
        *("rules/name", "rules/path", "rules/prefix/x", "rules/other", "rules/missing"),
    ]
