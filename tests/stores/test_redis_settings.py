"""What is taken from the site's cache, and what happens to the parts that can't be."""

import asyncio
import re
import traceback

import pytest
import redis
from django.core.exceptions import ImproperlyConfigured
from django_redis.pool import ConnectionFactory

from django_ratelimit_guard import Limit
from django_ratelimit_guard.engine.engine import get_engine
from tests.checks.helpers import assert_only
from tests.stores.helpers import logged
from tests.stores.proxy import Proxy
from tests.stores.test_redis import use_every_command
from tests.support.redis_servers import Redis, Sentinel, django_redis_cache

DJANGO = "django.core.cache.backends.redis.RedisCache"
VALKEY = "django_valkey.cache.ValkeyCache"
ASYNC_VALKEY = "django_valkey.async_cache.cache.AsyncValkeyCache"


class Tunnel(redis.Connection):
    """For all we know, it encrypts."""


class Pinned(redis.SSLConnection):
    """For all we know, it checks the server's certificate in its own way."""


class OwnPool(redis.ConnectionPool):
    def make_connection(self):
        return Tunnel(**self.connection_kwargs)


class OwnFactory(ConnectionFactory):
    def connect(self, url):
        return redis.Redis.from_url(url, connection_class=Tunnel)


class TLSPool(redis.ConnectionPool):
    def __init__(self, **options):
        super().__init__(connection_class=redis.SSLConnection, **options)


@pytest.fixture
def use_cache(settings, configure):
    def use(entry):
        settings.CACHES = {"default": entry}
        configure(STORE="redis")

    return use


def with_pool_options(location, **options):
    return django_redis_cache(location, CONNECTION_POOL_KWARGS=options)


# Django closes every cache as if it were sync.
@pytest.mark.filterwarnings("ignore:coroutine 'AsyncBackendCommands.close'")
@pytest.mark.parametrize("backend", [VALKEY, ASYNC_VALKEY])
# By default Valkey's client doesn't check the name in the certificate, so neither may we.
@pytest.mark.parametrize("options", [{"tls": "DNS:elsewhere.test"}, {"unix": True}, {}])
def test_django_valkey(start, use_cache, backend, options):
    server = start(Redis(password="secret", **options))
    use_cache({"BACKEND": backend, "LOCATION": re.sub("^redis", "valkey", server.url)})
    use_every_command()


def test_django_valkey_sends_no_password_in_clear(start, use_cache):
    proxy = start(Proxy(start(Redis(password="secret", tls=True))))
    location = "valkeys://:secret@{}:{}?ssl_cert_reqs=none".format(*proxy.server_address)
    use_cache({"BACKEND": VALKEY, "LOCATION": location})
    use_every_command()
    assert proxy.requests
    assert b"secret" not in b"".join(proxy.requests)


def test_django_valkey_on_a_cluster(cluster_server, use_cache):
    location = cluster_server.url.replace("redis+cluster", "valkey")
    backend = "django_valkey.cluster_cache.cache.ClusterValkeyCache"
    use_cache({"BACKEND": backend, "LOCATION": location})
    assert not any(Limit("1/h", name="spread").hit(str(number)).degraded for number in range(20))


def test_sentinel_with_a_password_and_tls(start, use_cache, caplog):
    sentinel = start(Sentinel("secret", tls=True))
    use_cache(sentinel.cache)
    use_every_command()

    shared = ("CONNECTION_POOL_KWARGS", "SENTINELS", "SENTINEL_KWARGS")
    options = {name: sentinel.cache["OPTIONS"][name] for name in shared}
    options["CLIENT_CLASS"] = "django_valkey.client.SentinelClient"
    use_cache({"BACKEND": VALKEY, "LOCATION": "valkey://guard/0", "OPTIONS": options})
    use_every_command()

    options = {**options, "SENTINEL_KWARGS": {**options["SENTINEL_KWARGS"], "password": "mistyped"}}
    use_cache({"BACKEND": VALKEY, "LOCATION": "valkey://guard/0", "OPTIONS": options})
    assert Limit("1/h", name="wrong").hit("client").degraded
    assert "Check the user and password" in caplog.text
    assert "mistyped" not in caplog.text


def test_the_pool_class_of_djangos_own_cache_may_choose_tls(start, use_cache):
    server = start(Redis(password="secret", tls=True))
    location = server.url.replace("rediss", "redis")
    use_cache({"BACKEND": DJANGO, "LOCATION": location, "OPTIONS": {"pool_class": TLSPool}})
    use_every_command()


CUSTOM = {
    "Tunnel": {"CONNECTION_POOL_KWARGS": {"connection_class": Tunnel}},
    "redis_connect_func": {"CONNECTION_POOL_KWARGS": {"redis_connect_func": print}},
    "OwnPool.make_connection": {"CONNECTION_POOL_CLASS": f"{__name__}.OwnPool"},
    "OwnFactory.connect": {"CONNECTION_FACTORY": f"{__name__}.OwnFactory"},
}


@pytest.mark.parametrize("name", CUSTOM)
@pytest.mark.parametrize(("code", "credentials"), [("E004", ":secret@"), ("W016", "")])
def test_a_way_to_connect_that_we_cannot_follow(use_cache, name, code, credentials):
    use_cache(django_redis_cache(f"redis://{credentials}127.0.0.1", **CUSTOM[name]))
    assert_only(code, name)


@pytest.mark.parametrize(
    ("location", "options", "code"),
    [
        ("rediss://:secret@127.0.0.1", {"connection_class": Pinned}, "W016"),
        ("rediss://:secret@127.0.0.1?ssl_cert_reqs=none", {"connection_class": Pinned}, "E004"),
        ("rediss://:secret@127.0.0.1", {"connection_class": Tunnel}, "E004"),
        ("unix://:secret@/redis.sock", {"redis_connect_func": print}, "W016"),
        (
            "redis://127.0.0.1",
            {"connection_class": Tunnel, "credential_provider": id},
            "E004",
        ),
    ],
)
def test_it_is_an_error_only_where_a_secret_would_be_unprotected(
    use_cache, location, options, code
):
    use_cache(with_pool_options(location, **options))
    assert_only(code, "REDIS_URL")


def test_a_semicolon_in_the_password(start, use_cache):
    use_cache(start(Redis(password="first;second")).cache)
    use_every_command()


@pytest.mark.parametrize("mark", ",;/?#")
def test_an_error_quotes_no_part_of_a_password(use_cache, mark):
    password = f"first{mark}second"
    use_cache({"BACKEND": DJANGO, "LOCATION": f"redis://:{password}@127.0.0.1"})
    with pytest.raises(ImproperlyConfigured, match="percent-encode") as raised:
        get_engine()
    assert "first" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("is_async", [False, True])
def test_a_credential_providers_own_error_is_an_outage(start, use_cache, caplog, is_async):
    class Provider(redis.CredentialProvider):
        is_down = True

        def get_credentials(self):
            if self.is_down:
                raise LookupError("No token today")
            return ("secret",)

    server, limit = start(Redis(password="secret")), Limit("1/h", name="token")
    location = f"redis://{server.host}:{server.port}"
    use_cache(with_pool_options(location, credential_provider=Provider()))
    hit = (lambda who: asyncio.run(limit.ahit(who))) if is_async else limit.hit
    assert [(each.allowed, each.degraded) for each in (hit("client"), hit("client"))] == [
        (True, True),
        (False, True),
    ]
    assert "LookupError: No token today" in logged(caplog, "store_failed")[0].message
    Provider.is_down = False
    assert not hit("other").degraded
