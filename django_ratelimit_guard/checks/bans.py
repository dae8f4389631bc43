"""Checks of bans."""

from ..conf import get_config
from ..urlconf.routes import OUR_MIDDLEWARE, middleware_position
from .messages import Messages, message


def at_startup() -> Messages:
    if get_config().overrides and middleware_position(OUR_MIDDLEWARE) is None:
        yield message(
            "W026",
            "OVERRIDES is on without our middleware, so a banned address is refused only by "
            "decorated views.",
            f"Add {OUR_MIDDLEWARE!r} to MIDDLEWARE.",
        )
