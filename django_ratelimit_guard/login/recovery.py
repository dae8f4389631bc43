"""Where the refusal of a login sends the person: a reset that is sure to let them back in."""

from contextlib import suppress
from posixpath import commonpath
from typing import Any

from django.http import HttpRequest
from django.urls import NoReverseMatch, reverse

from ..core.callables import lineage
from ..urlconf.routes import Route, all_routes, has_our_middleware, view_class
from . import table
from .resets import Reset, ResetFinish


def way_back(request: HttpRequest) -> dict[str, Any]:
    """The extra context for the page that refuses a login."""
    return {"is_login": True, "reset_url": reset_url(request)}


def reset_url(request: HttpRequest) -> str | None:
    """The reset form whose URL is nearest to the login's, so Wagtail's login gets Wagtail's."""
    urls, urlconf = [], getattr(request, "urlconf", None)
    for name in _reset_forms(urlconf):
        with suppress(NoReverseMatch):
            urls.append(reverse(name, urlconf))
    return max(urls, key=lambda url: len(commonpath([url, f"/{request.path}"])), default=None)


@table.per_site
def _reset_forms(urlconf: Any) -> list[str]:
    """The reset forms' URL names, but only if every finished reset makes the browser known."""
    routes = all_routes(urlconf)
    finishes = {_makes_known(route) for route in routes} - {None}
    if finishes != {True}:
        return []
    return [
        route.names[0]
        for route in routes
        for guard in table.guards_of(route.view)
        if route.names and isinstance(guard, Reset) and guard.is_form
    ]


def _makes_known(route: Route) -> bool | None:
    """Whether a reset that ends at this view makes the browser known, or None for other views."""
    if "django_ratelimit_guard.auth.TrustDeviceMixin" in lineage(view_class(route.view)):
        return True
    if any(isinstance(guard, ResetFinish) for guard in table.guards_of(route.view)):
        return has_our_middleware()
    return None
