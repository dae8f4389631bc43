"""Private Redis servers: alone, behind Sentinel, and as a Cluster."""

import os
from contextlib import suppress
from functools import partial

import redis
from redis.backoff import NoBackoff
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot
from redis.retry import Retry

from tests.support.programs import require
from tests.support.servers import Server, Service, reserve_port, wait_until


def django_redis_cache(location, **options):
    """An entry for CACHES."""
    return {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": location, "OPTIONS": options}


class Redis(Server):
    """`config` is lines of redis.conf. `url` and `cache` lead to the server as it was asked for.

    `password` alone is requirepass; with `username` it belongs to an ACL user with the rights in
    `acl`. `client` has all rights, on the plain TCP port. `tls` is true, or the names for the
    certificate, or another Redis whose certificate this one shares.
    """

    def __init__(
        self,
        *config,
        password=None,
        username=None,
        acl="~* &* +@all",
        tls=False,
        unix=False,
        replica_of=None,
    ):
        super().__init__()
        self.config = list(config)
        self.tls_port = reserve_port() if tls else None
        self.public_port = self.tls_port or self.port
        self._names = tls if isinstance(tls, str) else f"IP:{self.host},DNS:localhost"
        issuer = tls if isinstance(tls, Redis) else self
        self.certificate = str(issuer.folder / "certificate.pem")
        admin_password = "only-for-the-test-client" if username else password
        if admin_password:
            self.config.append(f'requirepass "{admin_password}"')
        if username:
            self.config.append(f"user {username} on >{password} {acl}")
        if replica_of:
            self.config.append(f"replicaof {self.host} {replica_of.public_port}")
            self.config += [f'masterauth "{password}"'] if password else []
        credentials = f"{username or ''}:{password}@" if password else ""
        self.url = f"redis://{credentials}{self.host}:{self.port}/0"
        if unix:
            self.socket_path = str(self.folder / "redis.sock")
            self.config.append(f"unixsocket {self.socket_path}")
            self.url = f"unix://{credentials}{self.socket_path}?db=0"
        if tls:
            self.config += [
                f"tls-port {self.tls_port}",
                f"tls-cert-file {self.certificate}",
                f"tls-ca-cert-file {self.certificate}",
                f"tls-key-file {issuer.folder}/key.pem",
                "tls-replication yes",
                "tls-auth-clients no",
            ]
            address = f"{self.host}:{self.tls_port}"
            self.url = f"rediss://{credentials}{address}/0?ssl_ca_certs={self.certificate}"
        self.cache = django_redis_cache(self.url)
        self.client = redis.Redis(
            self.host,
            self.port,
            password=admin_password,
            protocol=2,
            socket_timeout=30,
            retry=Retry(NoBackoff(), 0),
        )

    def prepare(self):
        lines = [f"bind {self.host}", f"port {self.port}", 'save ""', "repl-diskless-sync-delay 0"]
        (self.folder / "redis.conf").write_text("\n".join([*lines, *self.config, ""]))
        if self.tls_port and not os.path.exists(self.certificate):
            self.run(
                *[require("openssl"), "req", "-x509", "-nodes", "-subj", "/CN=localhost"],
                *["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"],
                *["-addext", f"subjectAltName={self._names}"],
                *["-keyout", "key.pem", "-out", self.certificate],
            )

    def command(self):
        program = os.environ.get("TEST_REDIS_SERVER") or require("redis-server")
        return [program, self.folder / "redis.conf"]

    def is_ready(self):
        with suppress(redis.ConnectionError):
            return self.client.ping()

    def kill(self):
        self.client.connection_pool.disconnect()
        super().kill()

    def own_every_slot(self, command="CLUSTER"):
        """With "cluster-enabled yes": become a cluster of one node."""
        send = partial(self.client.execute_command, command)
        send("ADDSLOTS", *range(REDIS_CLUSTER_HASH_SLOTS))
        wait_until(lambda: b"cluster_state:ok" in send("INFO"), "the cluster")

    def wait_until_in_sync(self):
        """On a replica: wait until it holds the primary's data."""
        wait_until(lambda: self.client.info().get("master_link_status") == "up", "replication")


class _Watcher(Redis):
    def command(self):
        return [*super().command(), "--sentinel"]


class Sentinel(Service):
    """A `primary`, its `replica` and three `sentinels`. `cache` is the entry for CACHES."""

    service_name = "guard"

    def __init__(self, password=None, tls=False):
        self.primary = Redis(password=password, tls=tls)
        alike = {"password": password, "tls": tls and self.primary}
        self.replica = Redis(replica_of=self.primary, **alike)
        self.sentinels = [_Watcher(**alike) for _ in range(3)]
        self.addresses = [(sentinel.host, sentinel.public_port) for sentinel in self.sentinels]
        self._password = password
        access = {"password": password} if password else {}
        access |= {"ssl": True, "ssl_ca_certs": self.primary.certificate} if tls else {}
        self.cache = django_redis_cache(
            f"redis://{self.service_name}/0",
            CLIENT_CLASS="django_redis.client.SentinelClient",
            CONNECTION_FACTORY="django_redis.pool.SentinelConnectionFactory",
            CONNECTION_POOL_CLASS="redis.sentinel.SentinelConnectionPool",
            CONNECTION_POOL_KWARGS=access,
            SENTINELS=self.addresses,
            SENTINEL_KWARGS=access,
        )

    @property
    def client(self):
        return self.primary.client

    def start(self):
        self.primary.start()
        self.replica.start().wait_until_in_sync()
        name, host = self.service_name, self.primary.host
        for sentinel in self.sentinels:
            # Naming the other members saves the seconds that discovery takes.
            sentinel.config += [
                f"sentinel myid {sentinel.port:040}",
                f"sentinel monitor {name} {host} {self.primary.public_port} 2",
                f"sentinel down-after-milliseconds {name} 500",
                f"sentinel failover-timeout {name} 2000",
                f"sentinel known-replica {name} {host} {self.replica.public_port}",
                *([f"sentinel auth-pass {name} {self._password}"] if self._password else []),
                *(
                    f"sentinel known-sentinel {name} {host} {other.public_port} {other.port:040}"
                    for other in self.sentinels
                    if other is not sentinel
                ),
            ]
            sentinel.start()
        return self

    def fail_over(self):
        """Kill the primary, wait until every sentinel names the replica, and swap the two."""
        self.primary.kill()
        wait_until(lambda: self._announced_ports() == {self.replica.public_port}, "the failover")
        self.primary, self.replica = self.replica, self.primary

    def _announced_ports(self):
        return {each.client.sentinel_master(self.service_name)["port"] for each in self.sentinels}

    def stop(self):
        for server in [*self.sentinels, self.replica, self.primary]:
            server.stop()


def shared_redis():
    """The Redis that most tests share. TEST_REDIS_SENTINEL=1 puts it behind Sentinel and TLS."""
    return Sentinel("secret", tls=True) if os.environ.get("TEST_REDIS_SENTINEL") else Redis()


class Cluster(Service):
    """Three primaries in `nodes`. `url` is the value for REDIS_URL."""

    def __init__(self):
        self.nodes = [Redis("cluster-enabled yes") for _ in range(3)]
        self.url = f"redis+cluster://{self.nodes[0].host}:{self.nodes[0].port}"
        slots = REDIS_CLUSTER_HASH_SLOTS
        self._owners = [self.nodes[slot * 3 // slots] for slot in range(slots)]

    def start(self):
        for index, node in enumerate(self.nodes):
            node.start()
            slots = [slot for slot, owner in enumerate(self._owners) if owner is node]
            _cluster(node, "ADDSLOTS", *slots)
            _cluster(node, "SET-CONFIG-EPOCH", index + 1)
            for other in self.nodes[:index]:
                _cluster(node, "MEET", other.host, other.port)
        wait_until(self._is_settled, "the cluster")
        return self

    def _is_settled(self):
        reports = [node.client.cluster("INFO") for node in self.nodes]
        epochs = {report["cluster_current_epoch"] for report in reports}
        return len(epochs) == 1 and all(report["cluster_state"] == "ok" for report in reports)

    def used_slots(self):
        return {key_slot(key) for node in self.nodes for key in node.client.scan_iter()}

    def move_slots(self, slots=None, midway=lambda: None):
        """Move slots, by default all that hold keys, each to the next node.

        `midway` is called for each slot while its keys have moved and the slot has not, which is
        when clients are answered ASK.
        """
        for slot in self.used_slots() if slots is None else slots:
            source = self._owners[slot]
            target = self.nodes[(self.nodes.index(source) + 1) % len(self.nodes)]
            target_id = _cluster(target, "MYID")
            _cluster(target, "SETSLOT", slot, "IMPORTING", _cluster(source, "MYID"))
            _cluster(source, "SETSLOT", slot, "MIGRATING", target_id)
            while keys := _cluster(source, "GETKEYSINSLOT", slot, 100):
                source.client.migrate(target.host, target.port, keys, 0, timeout=5000)
            midway()
            # The target must learn first, or the two would send clients to each other.
            for node in sorted(self.nodes, key=lambda node: node is not target):
                _cluster(node, "SETSLOT", slot, "NODE", target_id)
            self._owners[slot] = target
            # A move that starts from an old epoch can be undone by gossip.
            wait_until(self._is_settled, "the cluster")

    def flush(self):
        for node in self.nodes:
            node.client.flushdb()

    def stop(self):
        for node in self.nodes:
            node.stop()


def _cluster(node, *arguments):
    return node.client.execute_command("CLUSTER", *arguments)
