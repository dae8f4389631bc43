"""Checks of the challenge."""

from django.core.exceptions import ImproperlyConfigured

from ..conf import get_config
from ..login.challenge import get_provider
from .messages import Messages, problem


def at_startup() -> Messages:
    if get_config().challenge:
        try:
            get_provider()
        except ImproperlyConfigured as error:
            yield problem("E015", error)
