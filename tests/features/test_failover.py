"""Events keep arriving while real nodes fail over and slots move."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import numpy as np

from shortlist.errors import UnavailableError
from shortlist.features.state.keys import queue_keys
from shortlist.features.state.stores import scripts
from testkit.servers import wait_for
from testkit.stores import SLOTS, Cluster, Sentinel
from tests.features.support import open_at, read, record
from tests.features.test_stores import check_counts, events_of

BATCH, MOST_BATCHES = 20, 120


def record_until_acknowledged(state, number):
    def sent():
        with suppress(UnavailableError):
            return (
                record(state, events_of(range(BATCH * number, BATCH * number + BATCH))) is not None
            )

    wait_for(sent)


@contextmanager
def under_load(state):
    stop = threading.Event()

    def send():
        for number in range(MOST_BATCHES):
            record_until_acknowledged(state, number)
            if stop.wait(0.03):
                break
        return number + 1

    with ThreadPoolExecutor() as threads:
        sending = threads.submit(send)
        wait_for(lambda: read(state)["all"])
        try:
            yield
        finally:
            stop.set()
    record_until_acknowledged(state, sending.result())
    check_counts(state, BATCH * sending.result() + BATCH)


def test_a_cluster_moves_slots_and_fails_over_under_load():
    with Cluster() as cluster, closing(open_at(cluster.url)) as state:
        replica = cluster.add_replica(cluster.nodes[0])

        def is_whole():
            assert read(state, 0, range(20))["by_pair"].sum() >= BATCH // 5

        with under_load(state):
            for key in queue_keys("view", np.arange(5)).tolist():
                slot = scripts.SLOT[scripts.partition_of(key)]
                at = next(n for n in range(3) if slot < SLOTS * (n + 1) // 3)
                cluster.move_slot(slot, cluster.nodes[at], cluster.nodes[at - 1], is_whole)
            wait_for(lambda: cluster.agrees(replica))
            replica.call("CLUSTER", "FAILOVER")
            wait_for(lambda: replica.client.info("replication")["role"] == "master")
            wait_for(cluster.nodes[0].follows)
            cluster.nodes[0].stop()


def test_writes_find_the_new_primary_through_sentinel_after_a_kill():
    with Sentinel() as nodes, closing(open_at(nodes.url)) as state, under_load(state):
        # An asynchronous replica loses what it has not received, so let it receive everything.
        nodes.primary.call("CLIENT", "PAUSE", 60_000, "WRITE")
        offset = nodes.primary.client.info("replication")["master_repl_offset"]
        wait_for(lambda: nodes.replica.client.info("replication")["slave_repl_offset"] >= offset)
        nodes.primary.stop()
