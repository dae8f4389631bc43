"""Ways for a server to fail while a block runs. It recovers even if the block raises."""

from contextlib import contextmanager
from functools import partial

from tests.support.servers import reserve_port


@contextmanager
def _between(strike, recover):
    strike()
    try:
        yield
    finally:
        recover()


def killed(server):
    return _between(server.kill, server.start)


def frozen(server):
    return _between(server.freeze, server.thaw)


def out_of_memory(redis):
    limit = partial(redis.client.config_set, "maxmemory")
    return _between(lambda: limit(1), lambda: limit(0))


def read_only(redis):
    follow = redis.client.replicaof
    return _between(lambda: follow(redis.host, reserve_port()), lambda: follow("NO", "ONE"))
