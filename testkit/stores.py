"""Real Valkey or Redis servers on free loopback ports: one node, a cluster, or Sentinel."""

import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from testkit.servers import wait_for

PROGRAM = shutil.which("valkey-server") or shutil.which("redis-server")
SLOTS = 16384


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Redis:
    def __init__(self, *flags, config=None):
        self._valkey = pytest.importorskip("valkey")
        if PROGRAM is None:
            pytest.skip("neither valkey-server nor redis-server is installed")
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = self._valkey.Valkey.from_url(self.url)
        self._folder = tempfile.TemporaryDirectory()
        self._flags = list(map(str, flags))
        config = config or 'save ""\nrepl-diskless-sync-delay 0\n'
        Path(self._folder.name, "server.conf").write_text(config)

    def start(self):
        flags = ["server.conf", "--bind", "127.0.0.1", "--port", str(self.port), *self._flags]
        self.process = subprocess.Popen(
            [PROGRAM, *flags], cwd=self._folder.name, stdout=subprocess.DEVNULL
        )
        wait_for(self._answers)

    def _answers(self):
        assert self.process.poll() is None, "the store did not start"
        try:
            return self.client.ping()
        except self._valkey.ConnectionError:
            return False

    def call(self, *command):
        """The reply as the server sent it."""
        connection = self.client.connection_pool.get_connection("")
        try:
            connection.send_command(*command)
            return connection.read_response()
        finally:
            self.client.connection_pool.release(connection)

    def follows(self):
        return self.client.info("replication").get("master_link_status") == "up"

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self.client.close()
        self._folder.cleanup()


class Cluster(ExitStack):
    """`nodes` are the primaries, which share the slots evenly."""

    def __init__(self, shards=3):
        super().__init__()
        self._shards, self.nodes = shards, []

    def __enter__(self):
        with ExitStack() as starting:
            for shard in range(self._shards):
                node = starting.enter_context(self._node())
                first, end = (SLOTS * n // self._shards for n in (shard, shard + 1))
                node.call("CLUSTER", "ADDSLOTSRANGE", first, end - 1)
                node.call("CLUSTER", "SET-CONFIG-EPOCH", shard + 1)
                self._meet(node)
                self.nodes.append(node)
            wait_for(lambda: all(b"state:ok" in n.call("CLUSTER", "INFO") for n in self.nodes))
            self.push(starting.pop_all())
        self.url = "redis://" + ",".join(f"127.0.0.1:{node.port}" for node in self.nodes)
        return self

    def _node(self):
        bus = free_port()
        node = Redis("--cluster-enabled", "yes", "--cluster-port", bus)
        node.bus = bus
        return node

    def _meet(self, node):
        for other in self.nodes:
            node.call("CLUSTER", "MEET", "127.0.0.1", other.port, other.bus)

    def add_replica(self, primary):
        replica, name = self.enter_context(self._node()), primary.call("CLUSTER", "MYID")
        self._meet(replica)
        wait_for(lambda: name in replica.call("CLUSTER", "NODES"))
        replica.call("CLUSTER", "REPLICATE", name)
        wait_for(replica.follows)
        known = b"slave " + name
        wait_for(lambda: all(known in node.call("CLUSTER", "NODES") for node in self.nodes))
        return replica

    def agrees(self, replica):
        """Whether all know the same slots and epochs. A replica takes over only those it knows."""

        def view(node):
            rows = [line.split() for line in node.call("CLUSTER", "NODES").splitlines()]
            return {(row[0], row[6], *row[8:]) for row in rows if b"master" in row[2]}

        return all(view(node) == view(replica) for node in self.nodes)

    def move_slot(self, slot, source, target, between=lambda: None):
        """Key by key, as `valkey-cli --cluster reshard` does. `between` runs after each key."""
        giver, taker = (node.call("CLUSTER", "MYID") for node in (source, target))
        target.call("CLUSTER", "SETSLOT", slot, "IMPORTING", giver)
        source.call("CLUSTER", "SETSLOT", slot, "MIGRATING", taker)
        while keys := source.call("CLUSTER", "GETKEYSINSLOT", slot, 1):
            source.call("MIGRATE", "127.0.0.1", target.port, "", 0, 5000, "KEYS", *keys)
            between()
        for node in dict.fromkeys([target, source, *self.nodes]):
            node.call("CLUSTER", "SETSLOT", slot, "NODE", taker)


class Sentinel(ExitStack):
    """A primary, its replica, and one Sentinel that watches them."""

    def __enter__(self):
        with ExitStack() as starting:
            self.primary = starting.enter_context(Redis())
            self.replica = starting.enter_context(
                Redis("--replicaof", "127.0.0.1", self.primary.port)
            )
            wait_for(self.replica.follows)
            config = (
                f"sentinel monitor feed 127.0.0.1 {self.primary.port} 1\n"
                "sentinel down-after-milliseconds feed 1500\n"
            )
            config += f"sentinel known-replica feed 127.0.0.1 {self.replica.port}\n"
            self.sentinel = starting.enter_context(Redis("--sentinel", config=config))
            self.push(starting.pop_all())
        self.nodes = [self.primary]
        self.url = f"redis+sentinel://127.0.0.1:{self.sentinel.port}/feed"
        return self


class Kafka:
    """librdkafka's mock cluster, which speaks Kafka's protocol on loopback to any process."""

    def __init__(self):
        kafka = pytest.importorskip("confluent_kafka")
        settings = {"test.mock.num.brokers": 1, "log_level": 0, "enable.metrics.push": False}
        self.producer = kafka.Producer(settings)
        [broker] = self.producer.list_topics(timeout=30).brokers.values()
        self.address = f"{broker.host}:{broker.port}"

    def send(self, topic, values, partitions=1):
        """A topic has four partitions, and keeps the last 5 MB of each."""
        for at, value in enumerate(values):
            self.producer.produce(topic, value, partition=at % partitions)
        assert self.producer.flush(30) == 0
