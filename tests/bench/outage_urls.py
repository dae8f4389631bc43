"""The site of the outage benchmark. Its windows are long, so that no edge falls within a run."""

from django.http import HttpResponse
from django.urls import include, path

from django_ratelimit_guard import ratelimit


@ratelimit("100/3650d", key="query:who")
def limited(request):
    return HttpResponse()


urlpatterns = [
    path("limited/", limited),
    path("accounts/", include("django_ratelimit_guard.auth_urls")),
]
