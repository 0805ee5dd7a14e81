"""A Sentinel group and a Cluster, both quick to fail over."""

import itertools
from contextlib import ExitStack

import redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from celery_watermarks.store.keys import Keys
from devtools.servers import HOST, RedisServer, free_port
from tests.support.waiting import wait_for

MASTER_NAME = "shop"
# Long enough that a busy machine does not set off a failover by itself.
_DOWN_AFTER_MS = "1500"
_SYNC_AT_ONCE = ("--repl-diskless-sync-delay", "0")


class _Sentinel(RedisServer):
    _ready_text = "+monitor"

    def __init__(self, lines, *arguments, **options):
        super().__init__(*arguments, **options)
        (self.directory / "sentinel.conf").write_text("\n".join(lines))

    def _arguments(self, port):
        return [str(self.directory / "sentinel.conf"), "--sentinel", *super()._arguments(port)]


class _ClusterNode(RedisServer):
    def _arguments(self, port):
        # The default, 10,000 above the port, may be taken or out of range.
        self.bus_port = getattr(self, "bus_port", 0) if self.port else free_port()
        cluster = ["--cluster-enabled", "yes", "--cluster-port", str(self.bus_port)]
        return [*super()._arguments(port), *cluster, "--cluster-node-timeout", _DOWN_AFTER_MS]


class _Group(ExitStack):
    """`arguments` and `options` are each server's; `client` is how the test itself connects."""

    def __init__(self, *arguments, client=None, **options):
        super().__init__()
        self._arguments = (*_SYNC_AT_ONCE, *arguments)
        self._options = options
        self._client_options = client or {}

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.close()
            raise
        return self

    def ask(self, server, *words, **options):
        options = {"socket_timeout": 30, "retry": None, **self._client_options, **options}
        with redis.Redis(HOST, server.port, protocol=2, decode_responses=True, **options) as client:
            client.response_callbacks.clear()
            return client.execute_command(*words)

    def _wait_for_replicas(self, master, number):
        """A replica gets no writes until its first report, which WAIT waits for."""
        wait_for(lambda: self.ask(master, "INFO", "replication").count("state=online") == number)
        options = self._client_options
        with redis.Redis(HOST, master.port, single_connection_client=True, **options) as client:
            client.execute_command("EVAL", "redis.call('PUBLISH', 'up', '')", 0)
            wait_for(lambda: client.wait(number, 500) == number)


class SentinelGroup(_Group):
    def __init__(self, *arguments, replicas=1, sentinels=3, settings=(), **options):
        super().__init__(*arguments, **options)
        self._numbers = replicas, sentinels
        self._settings = settings

    def _start(self):
        replicas, sentinels = self._numbers
        master = self.enter_context(RedisServer(*self._arguments, **self._options))
        following = (*self._arguments, "--replicaof", HOST, str(master.port))
        self.servers = [master]
        self.servers += [
            self.enter_context(RedisServer(*following, **self._options)) for _ in range(replicas)
        ]
        self._wait_for_replicas(master, replicas)
        lines = [
            f"sentinel monitor {MASTER_NAME} {HOST} {master.port} {sentinels // 2 + 1}",
            f"sentinel down-after-milliseconds {MASTER_NAME} {_DOWN_AFTER_MS}",
            f"sentinel failover-timeout {MASTER_NAME} 3000",
            *self._settings,
        ]
        self.sentinels = [
            self.enter_context(_Sentinel(lines, *self._arguments, **self._options))
            for _ in range(sentinels)
        ]
        for sentinel in self.sentinels:
            wait_for(lambda: self._numbers_known_to(sentinel) == self._numbers)  # noqa: B023

    def _numbers_known_to(self, sentinel):
        words = self.ask(sentinel, "SENTINEL", "MASTER", MASTER_NAME)
        state = dict(zip(words[::2], words[1::2], strict=True))
        return int(state["num-slaves"]), int(state["num-other-sentinels"]) + 1

    def url(self, credentials=""):
        places = (f"{credentials}{HOST}:{sentinel.port}" for sentinel in self.sentinels)
        return ";".join(f"watermarks+sentinel://{place}/0" for place in places)

    def master(self):
        _, port = self.ask(self.sentinels[-1], "SENTINEL", "GET-MASTER-ADDR-BY-NAME", MASTER_NAME)
        return next(server for server in self.servers if server.port == int(port))


class Cluster(_Group):
    """Three masters, each with a third of the slots and, if asked, a replica."""

    def __init__(self, *arguments, replicated=False, **options):
        super().__init__(*arguments, **options)
        self._size = 6 if replicated else 3

    def _start(self):
        self.servers = [
            self.enter_context(_ClusterNode(*self._arguments, **self._options))
            for _ in range(self._size)
        ]
        self.masters, replicas = self.servers[:3], self.servers[3:]
        for number, master in enumerate(self.masters):
            low, high = (REDIS_CLUSTER_HASH_SLOTS * n // 3 for n in (number, number + 1))
            self.ask(master, "CLUSTER", "ADDSLOTSRANGE", low, high - 1)
            self.ask(master, "CLUSTER", "SET-CONFIG-EPOCH", number + 1)
        for number, server in enumerate(self.servers):
            for other in self.servers[:number]:
                self.ask(server, "CLUSTER", "MEET", HOST, other.port, other.bus_port)
        self._wait_until_all_see(" master ", self._size)
        for replica, master in zip(replicas, self.masters, strict=False):
            self.ask(replica, "CLUSTER", "REPLICATE", self._id(master))
        for master in self.masters[: len(replicas)]:
            self._wait_for_replicas(master, 1)
        self._wait_until_all_see(" slave ", len(replicas))

    def _wait_until_all_see(self, role, number):
        def sees(server):
            nodes = self.ask(server, "CLUSTER", "NODES").replace("myself,", "")
            return nodes.count(role) == number and "state:ok" in self.ask(server, "CLUSTER", "INFO")

        wait_for(lambda: all(map(sees, self.servers)))

    def _id(self, server):
        return self.ask(server, "CLUSTER", "MYID")

    def url(self, credentials=""):
        return f"watermarks+cluster://{credentials}{HOST}:{self.servers[0].port}/0"

    @staticmethod
    def slot_of(queue):
        return key_slot(Keys("", 0).part(queue, "meta"))

    def master_of(self, queue, asking=None):
        slot = self.slot_of(queue)
        ranges = self.ask(asking or self.servers[-1], "CLUSTER", "SLOTS")
        port = next(master[1] for low, high, master, *_ in ranges if low <= slot <= high)
        return next(server for server in self.servers if server.port == port)

    def one_queue_on_each_master(self):
        return [
            next(f"q{n}" for n in itertools.count() if self.master_of(f"q{n}") is master)
            for master in self.masters
        ]

    def move(self, queue, target, midway=lambda: None):
        """Reshard the queue's slot as `redis-cli --cluster` does, but a key at a time."""
        slot, source = self.slot_of(queue), self.master_of(queue)
        self.ask(target, "CLUSTER", "SETSLOT", slot, "IMPORTING", self._id(source))
        self.ask(source, "CLUSTER", "SETSLOT", slot, "MIGRATING", self._id(target))
        while keys := self.ask(source, "CLUSTER", "GETKEYSINSLOT", slot, 1):
            self.ask(source, "MIGRATE", HOST, target.port, keys[0], 0, 30_000)
            midway()
        for server in dict.fromkeys([target, source, *self.masters]):
            self.ask(server, "CLUSTER", "SETSLOT", slot, "NODE", self._id(target))
