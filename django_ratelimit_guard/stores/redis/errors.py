"""What Redis's errors mean. We read the text, since the class depends on redis-py's version."""

import re

from redis import exceptions

from ...conf import Config
from .endpoints import source_of
from .pool import NoConnection

_FORBIDDEN = "NOPERM|permissions|can't run|can't access"
_FIXES = {
    "password|authentication|WRONGPASS|NOAUTH": "Check the user and password in {source}.",
    _FORBIDDEN: (
        "Give the user in {source} these rights: ~{prefix}:* +evalsha +eval +get +set +mget +del "
        "+scan +select, and on a cluster +cluster|slots +asking."
    ),
    "DB index|cluster mode|cluster support": "Check the database number and scheme in {source}.",
    "MOVED": "This is a Redis Cluster: use a redis+cluster:// REDIS_URL.",
    "SSL|certificate": "Check the TLS options in {source}.",
}


def explain(error: Exception, config: Config) -> tuple[str, str]:
    """The cause, and the fix if a setting is to blame."""
    cause = f"{type(error).__name__}: {error}"
    fix = next((fix for words, fix in _FIXES.items() if re.search(words, cause, re.I)), "")
    return f"Redis failed with {cause}", fix.format(source=source_of(config), prefix=config.prefix)


def is_forbidden(error: Exception) -> bool:
    return bool(re.search(_FORBIDDEN, str(error)))


def is_cross_slot(error: Exception) -> bool:
    return isinstance(error, exceptions.ResponseError) and "same slot" in str(error)


def ran_nothing(error: Exception) -> bool:
    """Whether the command was never sent, or was turned down. A lost reply leaves that open."""
    return isinstance(error, NoConnection | exceptions.ResponseError | exceptions.BusyLoadingError)
