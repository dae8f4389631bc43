"""Checks of how the site meets the servers around it: its proxies and its Redis."""

import django
from django.core.exceptions import ImproperlyConfigured

from ..conf import Config, get_config
from ..engine.engine import get_engine
from .messages import Messages, message

# The release of each series that mended CVE-2026-3902.
_IGNORES_UNDERSCORES_FROM = {(5, 2): 13, (6, 0): 4}


def at_startup() -> Messages:
    config = get_config()
    if config.store == "redis":
        yield from _redis_connections(config)
    major, minor, micro = django.VERSION[:3]
    if config.proxies and micro < (mended := _IGNORES_UNDERSCORES_FROM.get((major, minor), 0)):
        yield message(
            "W017",
            f"Under ASGI, Django {major}.{minor}.{micro} takes a header such as X_Forwarded_For "
            "for the proxy's own, so a client can choose its address (CVE-2026-3902).",
            f"Upgrade Django to {major}.{minor}.{mended} or later.",
        )


def _redis_connections(config: Config) -> Messages:
    try:
        get_engine()
    except ImproperlyConfigured:
        return  # E003 or E004 says why.
    from ..stores.redis.endpoints import find_endpoint, source_of

    if ignored := find_endpoint(config).ignored:
        yield message(
            "W016",
            f"{source_of(config)} connects through {' and '.join(ignored)}, which the counters' "
            "own connections don't use.",
            "Set RATELIMIT_GUARD['REDIS_URL'] to say how they reach Redis.",
        )
