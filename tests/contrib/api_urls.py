"""The login doors of other packages, and throttled views, for test_api_site.py."""

from django.urls import include, path
from ninja import NinjaAPI
from rest_framework.authtoken.views import obtain_auth_token
from rest_framework.decorators import api_view
from rest_framework.response import Response
from rest_framework_simplejwt.views import TokenObtainPairView

from django_ratelimit_guard import guard_login
from django_ratelimit_guard.contrib.ninja import throttle

guard_tokens = guard_login(succeeded=lambda request, response: response.status_code == 200)
api = NinjaAPI(throttle=throttle("5/h", key="user"))


@api.get("/async")
async def asynchronous(request):
    return "ok"


@api_view()
def things(request):
    return Response()


urlpatterns = [
    path("token/", guard_tokens(obtain_auth_token)),
    path("jwt/", guard_tokens(TokenObtainPairView.as_view())),
    path("accounts/", include("allauth.urls")),
    path("things/", things),
    path("ninja/", api.urls),
]


def sync_middleware(get_response):
    """It occupies the request's sync thread, which a throttle on an async view needs too."""
    return lambda request: get_response(request)
