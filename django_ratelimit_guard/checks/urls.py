"""Checks that the rules reach the views that they are meant for, and that limits stay apart."""

from collections import defaultdict
from functools import partial
from inspect import unwrap
from itertools import combinations
from typing import Any

from django.conf import settings
from django.conf.urls.i18n import is_language_prefix_patterns_used
from django.urls import is_valid_path

from ..core.callables import lineage
from ..core.choices import suggest
from ..serving.limits import Limit
from ..serving.rulemap import Entry, get_rule_map
from ..serving.rules import Rule
from ..urlconf.routes import Route, all_routes
from ..urlconf.scopes import indistinguishable_views
from ..urlconf.views import classes_of, methods_of
from .coverage import Coverage, entries_for
from .messages import Messages, message
from .settings import invalid_limits

_TOKENLESS = {
    f"rest_framework.authentication.{kind}Authentication"
    for kind in ("Session", "Basic", "RemoteUser")
}


def with_urls(coverage: list[Coverage]) -> Messages:
    routes = [each.route for each in coverage]
    yield from _entries_without_url(routes)
    yield from _second_budgets(routes)
    yield from _shared_counters()
    yield from _token_users(coverage)
    for each in coverage:
        yield from _decorators(each)


def _entries_without_url(routes: list[Route]) -> Messages:
    known = sorted({name for route in routes for name in route.names})
    for name in get_rule_map().names:
        if name not in known:
            hint = suggest(name, known, "Use a URL's name, or a path that starts with '/'.")
            yield message("E008", f"RULES has an entry {name!r}, but no URL has that name.", hint)
    for path in get_rule_map().paths:
        near = path.removesuffix("/") if path.endswith("/") else f"{path}/"
        if routes and not is_valid_path(path) and is_valid_path(near):
            text = f"RULES has an entry {path!r}, but no URL has that path."
            yield message("W008", text, f"Did you mean {near!r}?")


def _second_budgets(routes: list[Route]) -> Messages:
    """An entry limits one URL of a view, and another URL of that view escapes it."""
    rule_map = get_rule_map()
    if routes and rule_map.entries and is_language_prefix_patterns_used(settings.ROOT_URLCONF)[0]:
        routes = [route for code, _ in settings.LANGUAGES for route in all_routes(language=code)]
    views: dict[int, dict[str, Route]] = defaultdict(dict)
    for route in routes:
        views[id(route.view)].setdefault(route.pattern, route)
    escapes: dict[str, str] = {}
    for urls in (urls for urls in views.values() if len(urls) > 1):
        matches = {url: list(entries_for(rule_map, route)) for url, route in urls.items()}
        for entry in {found[0] for found in matches.values() if found and found[0].rule}:
            for url, found in matches.items():
                if _escapes(entry, found):
                    escapes.setdefault(entry.pattern, url)
    for pattern, url in sorted(escapes.items()):
        yield message(
            "W011",
            f"RULES limits {pattern!r}, but the same view is also at {url}, where a "
            "client gets a second budget.",
            "Use a name that both URLs have, or decorate the view. If this is meant, give the "
            "other URL an entry of its own, which may be None.",
        )


def _escapes(entry: Entry, others: list[Entry]) -> bool:
    """Whether a URL that matches these other entries seems to miss this one by accident."""
    if not others:
        return True
    own = others[0].pattern
    # A URL that has an entry of its own, even None, is as the site meant it to be.
    if entry in others or not own.endswith("*"):
        return False
    # Two prefixes that don't overlap were each written for their own URLs.
    return not entry.pattern.endswith("*") or entry.pattern.startswith(own[:-1])


def _shared_counters() -> Messages:
    for name in indistinguishable_views():
        text = f"Several views are called {name}, so their unnamed limits may share counters."
        yield message("W001", text, "Give each of these limits a name=.")
    namesakes: dict[tuple[str, str], list[Limit]] = defaultdict(list)
    for limit in list(Limit.with_key_functions):
        namesakes[str(limit.name), limit.key.identity].append(limit)
    for (name, _), limits in sorted(namesakes.items()):
        keys = [[*map(_definition, limit.key.functions)] for limit in limits]
        if any(one != other for one, other in combinations(keys, 2)):
            yield message(
                "W010",
                f"Limits named {name!r} have different key functions of one name. They share a "
                "counter whenever those return the same value.",
                "Give each limit its own name=, or have them use one function.",
            )


def _definition(function: Any) -> object:
    """What a function does, which is equal for two lambdas that were written alike."""
    function = unwrap(function)
    if isinstance(function, partial):
        return _definition(function.func), function.args, function.keywords
    if (code := getattr(function, "__code__", None)) is None:
        return getattr(function, "__dict__", None) or repr(function).partition(" at 0x")[0]
    return code.co_code, code.co_names, code.co_consts, function.__defaults__, function.__closure__


def _token_users(coverage: list[Coverage]) -> Messages:
    """The middleware runs before DRF authenticates, so it sees a token's user as anonymous."""
    first_route = {}
    for route, rules in ((each.route, each.rules) for each in reversed(coverage)):
        classes = classes_of(route.view, "authentication_classes")
        if any(lineage(each).isdisjoint(_TOKENLESS) for each in classes):
            for source, rule in rules:
                if source in get_rule_map().patterns and _counts_users(rule):
                    first_route[source] = route
    for pattern, route in sorted(first_route.items()):
        yield message(
            "W012",
            f"RULES[{pattern!r}] has key='user', but the token users of {route.pattern} are "
            "counted per address, because DRF authenticates them after the middleware.",
            "Use django_ratelimit_guard.contrib.drf.throttle on these views, and give the entry "
            "key='ip'.",
        )


def _counts_users(rule: Rule) -> bool:
    return not rule.purpose and any("user" in each.key.identity.split(",") for each in rule.limits)


def _decorators(coverage: Coverage) -> Messages:
    pattern, _, view = coverage.route
    # A bare @ratelimit leaves a rule where the view was, and other decorators copy its attribute.
    candidates = view, *methods_of(view).values()
    if any(isinstance(getattr(each, "rule", None), Rule) for each in candidates):
        text = f"The view at {pattern} is decorated with ratelimit, but with no rate."
        yield message("E010", text, "Write it as in @ratelimit('10/m').")
    for source, rule in coverage.rules:
        if source.startswith("decorator"):
            yield from invalid_limits(rule, f"The view at {pattern}")
