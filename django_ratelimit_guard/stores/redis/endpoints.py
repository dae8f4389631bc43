"""Which Redis the settings mean, as the site's own cache would reach it.

Only the address, the credentials and the TLS options are taken. The cache's pool has the site's
timeouts and retries, and a retry would count a request twice.
"""

from collections.abc import Iterator, Mapping
from inspect import signature
from typing import Any, NamedTuple

from django.conf import settings
from django.core.cache import caches
from django.core.cache.backends.redis import RedisCache
from django.core.exceptions import ImproperlyConfigured
from redis import ConnectionPool

from ...conf import Config
from ...core.choices import suggest

# The libraries for Valkey give their classes and options the names that those for Redis do.
_LIBRARIES = ("redis", "django_redis", "valkey", "django_valkey")
_HOOKS = ("redis_connect_func", "valkey_connect_func")
_SECRETS = ("password", "credential_provider")
_COPIED = ("host", "port", "path", "db", "username", "client_name", *_SECRETS)


class Endpoint(NamedTuple):
    options: Mapping[str, Any]  # For a connection of redis-py.
    is_tls: bool
    ignored: tuple[str, ...]  # The site's own ways to connect, which we can't follow.
    is_cluster: bool = False
    sentinels: "tuple[Endpoint, ...]" = ()
    service_name: str = ""

    @property
    def may_leak(self) -> bool:
        """Whether something that we ignore may be all that protects a secret on its way."""
        checks_peer = self.options.get("ssl_cert_reqs", "required") not in (None, "none", 0)
        is_protected = "path" in self.options or (self.is_tls and checks_peer)
        is_exposed = any(map(self.options.get, _SECRETS)) and not is_protected
        return bool(self.ignored and is_exposed) or any(each.may_leak for each in self.sentinels)


def source_of(config: Config) -> str:
    return "REDIS_URL" if config.redis_url else f"CACHES[{config.redis_cache!r}]"


def find_endpoint(config: Config) -> Endpoint:
    if url := config.redis_url:
        is_cluster = url.partition(":")[0].endswith("+cluster")
        pool = ConnectionPool.from_url(url.replace("+cluster", "", 1) if is_cluster else url)
        return _read_pool(pool)._replace(is_cluster=is_cluster)
    alias = config.redis_cache
    if alias not in settings.CACHES:
        raise ImproperlyConfigured(
            f"REDIS_CACHE is {alias!r}, which is not in CACHES. {suggest(alias, settings.CACHES)}"
        )
    cache: Any = caches[alias]
    if isinstance(cache, RedisCache):
        return _read_pool(cache._cache._get_connection_pool(write=True))  # type: ignore[attr-defined]
    if factory := getattr(getattr(cache, "client", None), "connection_factory", None):
        return _read_factory(factory, settings.CACHES[alias]["LOCATION"])
    raise ImproperlyConfigured(
        f"CACHES[{alias!r}] uses {settings.CACHES[alias]['BACKEND']}, which is not Redis. Set "
        "REDIS_CACHE to a cache that uses django-redis, django-valkey or Django's RedisCache, or "
        "set REDIS_URL."
    )


def _read_factory(factory: Any, location: Any) -> Endpoint:
    """Read the connection factory of django-redis or django-valkey."""
    primary = next(iter(location.split(",") if isinstance(location, str) else location))
    if _library_class(getattr(factory, "base_client_cls", None), "ValkeyCluster"):
        pool = factory.pool_cls.from_url(primary, **factory.base_client_cls_kwargs)
        return _read_pool(pool, factory)._replace(is_cluster=True)
    # We make a new pool, since the factory's shared one may be another alias's for the same URL.
    return _read_pool(factory.get_connection_pool(factory.make_connection_params(primary)), factory)


def _read_pool(pool: Any, factory: Any = None) -> Endpoint:
    given = pool.connection_kwargs
    options = {
        name: value
        for name, value in given.items()
        # None means "not set", except where it turns the check of certificates off.
        if (name in _COPIED or name.startswith("ssl_"))
        and (value is not None or name == "ssl_cert_reqs")
    }
    tls_class = _library_class(pool.connection_class, "SSLConnection")
    if tls_class and (option := signature(tls_class).parameters.get("ssl_check_hostname")):
        # The libraries and their versions disagree on this default.
        options.setdefault(option.name, option.default)
    endpoint = Endpoint(options, bool(tls_class), tuple(_customisations(pool, factory)))
    if not _library_class(type(pool), "SentinelConnectionPool"):
        return endpoint
    sentinels = tuple(_read_pool(each.connection_pool) for each in pool.sentinel_manager.sentinels)
    ignored = dict.fromkeys(name for each in (endpoint, *sentinels) for name in each.ignored)
    return endpoint._replace(
        ignored=tuple(ignored), sentinels=sentinels, service_name=pool.service_name
    )


def _customisations(pool: Any, factory: Any) -> Iterator[str]:
    """The names of the site's own classes, methods and hooks that take part in connecting."""
    steps = [pool.connection_class, pool.make_connection]
    steps += [factory.connect, factory.get_connection] if factory else []
    for step in steps:
        if not _is_from_library(step):
            # A repr could show a password, as that of a partial does.
            yield getattr(step, "__qualname__", type(step).__qualname__)
    yield from filter(pool.connection_kwargs.get, _HOOKS)


def _library_class(cls: Any, name: str) -> Any:
    """The libraries' class of this name among the bases of `cls`, or None."""
    bases = filter(_is_from_library, getattr(cls, "__mro__", ()))
    return next((base for base in bases if base.__name__ == name), None)


def _is_from_library(code: Any) -> bool:
    return getattr(code, "__module__", "").partition(".")[0] in _LIBRARIES
