"""Checks of the guards and the guarded backend."""

from contextlib import suppress
from typing import Any

from django.db import connections

from ..core.callables import lineage
from ..core.choices import suggest
from ..transactions import counter_alias
from ..urlconf.routes import OUR_MIDDLEWARE, middleware_position, view_class
from .coverage import Coverage, admin_site_of_login, backend_ahead_of_guarded, has_guarded_backend
from .messages import Messages, message
from .settings import ADD_MIDDLEWARE

_BASIC_AUTH = "rest_framework.authentication.BasicAuthentication"
_GUARDS = {"login": "guard_login", "reset": "guard_password_reset"}


def at_startup() -> Messages:
    if not has_guarded_backend():
        return
    if path := backend_ahead_of_guarded():
        text = f"{path} checks each password before the guarded backend can refuse it."
        yield message("E014", text, "Put the guarded backend first in AUTHENTICATION_BACKENDS.")
    if middleware_position(OUR_MIDDLEWARE) is None:
        text = "A guarded authentication backend needs the middleware, which answers 429 for it."
        yield message("E012", text, ADD_MIDDLEWARE)
    if (alias := counter_alias()) and connections.settings[alias]["ATOMIC_REQUESTS"]:
        yield message(
            "E013",
            f"A guarded authentication backend would count in DATABASES[{alias!r}], where "
            "ATOMIC_REQUESTS rolls failed logins back.",
            "Set RATELIMIT_GUARD['DATABASE'] to a second alias without ATOMIC_REQUESTS, "
            "or use Redis.",
        )


def with_urls(coverage: list[Coverage]) -> Messages:
    for each in coverage:
        yield from _missing_fields(each)


def for_deployment(coverage: list[Coverage]) -> Messages:
    for route, _, purpose, unguarded in coverage:
        if purpose and unguarded:
            guard, entry = _GUARDS[purpose], route.names[0] if route.names else route.pattern
            yield message(
                "W003" if purpose == "login" else "W004",
                f"The {purpose} view at {route.pattern} is not guarded.",
                f"Add {entry!r}: {guard}() to RULES, or decorate the view with @{guard}.",
            )
        accepted = getattr(view_class(route.view), "authentication_classes", ()) if purpose else ()
        if any(_BASIC_AUTH in lineage(each) for each in accepted) and not has_guarded_backend():
            text = f"Basic auth at {route.pattern} checks passwords that no guard counts."
            yield message("W009", text, "Use GuardedModelBackend, or remove BasicAuthentication.")


def _missing_fields(coverage: Coverage) -> Messages:
    pattern, _, view = coverage.route
    for source, rule in coverage.rules:
        field = getattr(rule, "field", None)
        # A guard on a prefix may cover other forms than the one that it is meant for.
        is_meant = not source.endswith("*") or rule.purpose == coverage.purpose
        if field and is_meant and (inputs := _inputs_if_without(field, view)):
            yield message(
                "E011",
                f"The guard at {pattern} reads the field {field!r}, which the view's form lacks.",
                f"field= is the name of the posted input. {suggest(field, inputs)}",
            )


def _inputs_if_without(field: str, view: Any) -> list[str]:
    """The inputs of the view's form, if it has a form and that lacks this one."""
    with suppress(Exception):  # It has none, or can't make it without a request.
        if site := admin_site_of_login(view):
            from django.contrib.auth.forms import AuthenticationForm

            form_class, prefix = site.login_form or AuthenticationForm, None
        else:
            instance = view_class(view)(**view.view_initkwargs)
            form_class, prefix = instance.get_form_class(), instance.get_prefix()
        # Made only when in doubt, since a form may add fields, and may query, as it is made.
        if field not in form_class.base_fields or prefix or form_class.prefix:
            inputs = [each.html_name for each in form_class(prefix=prefix)]
            return [] if field in inputs else inputs
    return []
