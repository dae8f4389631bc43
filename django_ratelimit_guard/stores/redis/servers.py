"""Our own connections to the Redis that the settings mean: one server, Sentinel or Cluster."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from redis import Connection, ConnectionPool, Redis, SSLConnection, UnixDomainSocketConnection
from redis.backoff import NoBackoff
from redis.exceptions import RedisError
from redis.retry import Retry
from redis.sentinel import Sentinel

from ...conf import Config
from .cluster import Cluster
from .endpoints import Endpoint, find_endpoint, source_of
from .node import Node
from .tls import SharedContext, TLSConnection

# A TLS handshake takes real work at both ends, so it may last this many times TIMEOUT.
_HANDSHAKE_TIMEOUTS = 4


def open_server(config: Config) -> Node | Cluster:
    """Nothing connects until the first call."""
    source = source_of(config)
    try:
        endpoint = find_endpoint(config)
        _refuse_to_leak(endpoint, source)
        make = _connection_maker(endpoint, config.timeout)
        if endpoint.sentinels:
            make = _through_sentinel(endpoint, make, config.timeout)
    except (ValueError, TypeError, RedisError) as error:
        # The chained error is left out, since it may quote a part of the password.
        raise ImproperlyConfigured(f"Correct {source}: {_without_secrets(error)}") from None
    if endpoint.is_cluster:
        seed = endpoint.options.get("host", "localhost"), endpoint.options.get("port", 6379)
        return Cluster(make, seed, config.timeout)
    return Node(make, config.timeout)


def _refuse_to_leak(endpoint: Endpoint, source: str) -> None:
    if endpoint.may_leak:
        raise ImproperlyConfigured(
            f"{source} connects through {' and '.join(endpoint.ignored)}, without which its "
            "password could be sent unprotected. Counters use connections of their own, so set "
            "RATELIMIT_GUARD['REDIS_URL'] to say how: rediss:// for TLS, or redis:// for none."
        )


def _without_secrets(error: Exception) -> str:
    """A stray character in a password ends the URL's host early, and urllib then quotes it."""
    if isinstance(error, ValueError) and any(mark in str(error) for mark in "'\""):
        return (
            "its port or an option is invalid. In a password, percent-encode each of , ; / ? # [ ]."
        )
    return str(error)


def _connection_maker(endpoint: Endpoint, timeout: float) -> Callable[..., Any]:
    options = dict(endpoint.options)
    kind: Callable[..., Any] = UnixDomainSocketConnection if "path" in options else Connection
    if endpoint.is_tls:
        timeout *= _HANDSHAKE_TIMEOUTS
        # redis-py asks OCSP while it makes a context, so such connections can't share one.
        uses_ocsp = options.get("ssl_validate_ocsp") or options.get("ssl_validate_ocsp_stapled")
        shared = SharedContext(options.get("host", "localhost"))
        kind = SSLConnection if uses_ocsp else partial(TLSConnection, shared)
    make = partial(
        kind,
        **options,
        socket_timeout=timeout,
        socket_connect_timeout=timeout,
        protocol=2,
        retry=Retry(NoBackoff(), 0),
    )
    make()  # So that a wrong option is found now, and not by a request.
    return make


class _SentinelClient(Redis):
    def __repr__(self) -> str:
        """Errors quote this, and in some versions of redis-py it would hold the password."""
        return "a sentinel"


def _through_sentinel(
    endpoint: Endpoint, make: Callable[..., Any], timeout: float
) -> Callable[..., Any]:
    manager: Any = Sentinel([])
    for sentinel in endpoint.sentinels:
        # They are asked in turn, so they share one call's time.
        connect = _connection_maker(sentinel, timeout / len(endpoint.sentinels))
        pool = ConnectionPool(protocol=2)
        pool.connection_class = connect
        manager.sentinels.append(_SentinelClient(connection_pool=pool))

    def make_for_primary() -> Any:
        host, port = manager.discover_master(endpoint.service_name)
        return make(host=host, port=port)

    return make_for_primary
