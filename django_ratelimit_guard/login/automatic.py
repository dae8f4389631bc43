"""AUTO_GUARD: the guards that the middleware puts on the views that we recognise."""

from collections.abc import Sequence
from typing import Any

from django.http import HttpRequest

from ..serving.rules import Rule


def automatic_guards(request: HttpRequest, view: Any) -> Sequence[Rule]:
    """It runs on the event loop for every request to a view, so it must not block."""
    return ()
