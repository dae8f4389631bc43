"""The site that released and current workers serve side by side."""

from django.http import HttpResponse
from django.urls import include, path

import django_ratelimit_guard
from django_ratelimit_guard import Limit, ratelimit

ALGORITHMS = ("fixed", "sliding", "token_bucket")


def view(request):
    return HttpResponse(django_ratelimit_guard.__file__)


def limit(algorithm, number=20, **options):
    """The window is long, so that no edge or refill falls within a test."""
    return Limit(f"{number}/1000d", "query:who", algorithm=algorithm, **options)


RULES = {
    **{algorithm: [limit(algorithm)] for algorithm in ALGORITHMS},
    "lockout": [limit("fixed", name="lockout", lockout="1h")],
    "several": [limit("fixed", name="tight"), limit("fixed", 30, name="loose")],
}
urlpatterns = [
    path("version/", view),
    path("accounts/", include("django_ratelimit_guard.auth_urls")),
    *(path(f"{name}/", ratelimit(*limits)(view)) for name, limits in RULES.items()),
]
