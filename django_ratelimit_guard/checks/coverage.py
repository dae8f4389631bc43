"""Which rules guard each URL, for the system checks and `ratelimit_routes`."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from django.apps import apps
from django.conf import settings
from django.urls import Resolver404, resolve
from django.utils.module_loading import import_string

from ..core.callables import lineage
from ..serving.rulemap import Entry, RuleMap, get_rule_map
from ..serving.rules import Rule
from ..urlconf.routes import (
    OUR_MIDDLEWARE,
    Route,
    all_routes,
    middleware_position,
    position_of,
    view_class,
)
from ..urlconf.scopes import decorations_of

_BACKENDS = "django.contrib.auth.backends"
_PURPOSES = {
    "django.contrib.auth.views.LoginView": "login",
    "rest_framework.authtoken.views.ObtainAuthToken": "login",
    "rest_framework_simplejwt.views.TokenObtainPairView": "login",
    "rest_framework_simplejwt.views.TokenObtainSlidingView": "login",
    "allauth.account.views.LoginView": "login",
    "django.contrib.auth.views.PasswordResetView": "reset",
    "allauth.account.views.PasswordResetView": "reset",
}


class Coverage(NamedTuple):
    route: Route
    # Each with its source: the pattern in RULES, "decorator", or as in "decorator on post()".
    rules: list[tuple[str, Rule]]
    purpose: str | None  # "login" or "reset", when the view is one.
    unguarded: bool  # It has a purpose, and no guard for it. A general limit is no guard.


def route_coverage() -> list[Coverage]:
    """Every URL that a request can reach, in the URLconf's order."""
    rule_map = RuleMap({}) if middleware_position(OUR_MIDDLEWARE) is None else get_rule_map()
    by_backend = has_guarded_backend()
    found: dict[str, Coverage] = {}
    for route in all_routes():
        if route.pattern not in found:  # A later one of the same pattern is never reached.
            rules = [*_from_rule_map(rule_map, route), *_from_decorators(route.view)]
            guarded = {rule.purpose for _, rule in rules} | {"login" if by_backend else None}
            if "django_ratelimit_guard.auth.GuardedPasswordResetForm" in lineage(_form(route.view)):
                guarded.add("reset")
            purpose = _purpose(route.view)
            unguarded = purpose is not None and purpose not in guarded
            found[route.pattern] = Coverage(route, rules, purpose, unguarded)
    return list(found.values())


def has_guarded_backend() -> bool:
    return _guarded_position() is not None


def backend_ahead_of_guarded() -> str | None:
    """One that checks the users' passwords before the guarded backend is asked."""
    for path in settings.AUTHENTICATION_BACKENDS[: _guarded_position() or 0]:
        bases = lineage(import_string(path))
        if f"{_BACKENDS}.ModelBackend" in bases and f"{_BACKENDS}.RemoteUserBackend" not in bases:
            return str(path)
    return None


def _guarded_position() -> int | None:
    # The default backend can't even be imported on a site without the auth app.
    backends = settings.AUTHENTICATION_BACKENDS if apps.is_installed("django.contrib.auth") else ()
    return position_of("django_ratelimit_guard.auth.GuardedBackendMixin", backends)


def admin_site_of_login(view: Any) -> Any:
    """The AdminSite, if this is its login view."""
    method = inspect.unwrap(view, stop=inspect.ismethod)
    site = getattr(method, "__self__", None)
    is_site = "django.contrib.admin.sites.AdminSite" in lineage(type(site))
    return site if is_site and method.__name__ == "login" else None


def methods_of(view: Any) -> dict[str, Any]:
    """The methods of the view's class that requests go to."""
    cls = view_class(view)
    actions = getattr(view, "actions", None) or {}  # Of a DRF viewset.
    names = ["dispatch", *(actions.values() or getattr(cls, "http_method_names", ()))]
    return {name: getattr(cls, name) for name in names if hasattr(cls, name)}


def _purpose(view: Any) -> str | None:
    if admin_site_of_login(view):
        return "login"
    bases = lineage(view_class(view))
    return next((purpose for base, purpose in _PURPOSES.items() if base in bases), None)


def _form(view: Any) -> object:
    own = getattr(view_class(view), "form_class", None)
    return getattr(view, "view_initkwargs", {}).get("form_class", own)


def entries_for(rule_map: RuleMap, route: Route) -> Iterator[Entry]:
    """The entries of RULES that match a route, most particular first."""
    # A path in RULES may be one of the many that a pattern with arguments matches.
    path = next((path for path in rule_map.paths if _leads_to(path, route)), route.pattern)
    return rule_map.candidates(dict.fromkeys(route.names), path)


def _from_rule_map(rule_map: RuleMap, route: Route) -> Iterator[tuple[str, Rule]]:
    for pattern, rule, _ in entries_for(rule_map, route):
        if rule:
            yield pattern, rule
        is_one_of_its_paths = pattern in rule_map.paths and pattern != route.pattern
        if not (is_one_of_its_paths or (rule and (rule.methods or rule.when))):
            return


def _leads_to(path: str, route: Route) -> bool:
    if path.startswith(route.pattern.partition("<")[0]) and "<" in route.pattern:
        with suppress(Resolver404):
            return resolve(path).func is route.view
    return False


def _from_decorators(view: Any) -> list[tuple[str, Rule]]:
    sources = dict.fromkeys(reversed(decorations_of(view)), "decorator")
    for name, method in methods_of(view).items():
        for decoration in reversed(decorations_of(method)):
            sources.setdefault(decoration, f"decorator on {name}()")
    return [(source, each.rule) for each, source in sources.items()]
