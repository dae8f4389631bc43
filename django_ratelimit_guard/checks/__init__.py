"""System checks. None of them connects to a server.

A module of this package takes part by having any of the functions `at_startup`,
`with_urls` and `for_deployment`.
"""

from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from django.core.checks import CheckMessage, Tags, register

from . import settings
from .coverage import route_coverage

_MODULES = [import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__)]


@register(Tags.security)
def check_settings(**kwargs: Any) -> list[CheckMessage]:
    """All that can be told without the URLconf. An error here stops a server from starting."""
    return list(settings.invalid_values()) or _run("at_startup")


@register(Tags.urls)
def check_urls(**kwargs: Any) -> list[CheckMessage]:
    return [] if any(settings.invalid_values()) else _run("with_urls", route_coverage())


@register(Tags.security, deploy=True)
def check_deployment(**kwargs: Any) -> list[CheckMessage]:
    return [] if any(settings.invalid_values()) else _run("for_deployment", route_coverage())


def _run(stage: str, *arguments: object) -> list[CheckMessage]:
    checks = (getattr(module, stage) for module in _MODULES if hasattr(module, stage))
    return [message for check in checks for message in check(*arguments)]
