"""Live features on each store: events a second, the time added to a request, and the CPU of both.

    python -m benchmarks.features [--quick] [--users N] [--items N] [--batch N] [--stores A,B]

A store is `embedded`, `valkey`, or a number of cluster shards. Both paths are those of a server's
worker, less gRPC: Record decodes a packed message and returns once the store has committed; a
request gets its live inputs filled in. Valkey runs on another core.
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np

from benchmarks.features_workload import BATCH, CANDIDATES, DECLARED, batches, make_events
from benchmarks.harness import check, pin, report
from shortlist.features.history import replay
from shortlist.features.serving import messages
from shortlist.features.serving.live import LiveFeatures
from shortlist.features.state.feature_state import state_at
from shortlist.inputs.request import as_request
from shortlist.schema import Input, Schema
from shortlist.v1.features_pb2 import RecordRequest
from testkit.stores import Cluster, Redis
from testkit.workloads import WORK

INPUTS = Input("viewed", "int64", (1000,), "context"), *map(Input, DECLARED.counter)


async def record(live, sent):
    recorded = 0
    for data in sent:
        receipt = await live.record(
            lambda data=data: messages.read_events(RecordRequest.FromString(data)), large=False
        )
        recorded += receipt.recorded
    return recorded


async def verify(live, history, ids):
    now = time.time()
    served = await live.read(messages.as_query(0, ids, at=now))
    rows = {"time": np.full(len(ids), now), "user": np.zeros(len(ids), int), "item": ids}
    for name, values in replay(DECLARED, history, rows).items():
        check(np.broadcast_to(served[name], values.shape), values)
    assert np.count_nonzero(served["viewed"]) > 900, "the session is not full"


def usage(nodes):
    """Seconds on the clock, of this process's CPU and of each node's, and the nodes' bytes."""
    infos = [node.client.info() for node in nodes]
    busy = [info["used_cpu_user"] + info["used_cpu_sys"] for info in infos]
    memory = sum(info["used_memory"] for info in infos)
    return np.array([time.perf_counter(), time.process_time(), memory, *busy])


async def measure_events(live, nodes, sent):
    before = usage(nodes)
    recorded = await record(live, sent)
    seconds, own, memory, *theirs = usage(nodes) - before
    row = {"events/s": recorded / seconds, "writer us/event": own / recorded * 1e6}
    if nodes:
        row["store us/event"] = sum(theirs) / recorded * 1e6
        row["busiest node's share"] = max(theirs) / sum(theirs)
        row["store bytes/event"] = memory / recorded
    return row


async def measure_fills(live, nodes, requests, between):
    """A batch of events from `between` is recorded after every tenth request."""
    scorer, times, spent = SimpleNamespace(schema=Schema(INPUTS), attribute_names=()), [], 0
    for start in range(0, len(requests), 10):
        await record(live, between[start // 10 : start // 10 + 1])
        before = usage(nodes)
        for request in requests[start : start + 10]:
            began = time.perf_counter()
            _, flags = await live.fill(request, scorer)
            times.append((time.perf_counter() - began) * 1000)
            assert not flags
        spent += sum((usage(nodes) - before)[3:])
    row = {"fill p50 ms": statistics.median(times), "fill p99 ms": float(np.percentile(times, 99))}
    return row | ({"store us/fill": spent / len(requests) * 1e6} if nodes else {})


async def measure(place, nodes, work):
    live = LiveFeatures(state_at(DECLARED, place))
    await record(live, work.past)
    await verify(live, work.history, np.arange(CANDIDATES))
    row = await measure_fills(live, nodes, work.requests, work.trickle)
    row |= await measure_events(live, nodes, work.sent)
    await live.close()
    return row


def workload(options):
    rng, sizes = np.random.default_rng(0), (options.users, options.items)
    past, events, requests = (5_000, 3_000, 10) if options.quick else (200_000, options.events, 500)
    history = make_events(rng, past, *sizes, days=30)
    history["user"][rng.choice(past, 2000, replace=False)] = 0
    ids = (rng.choice(options.items, CANDIDATES, replace=False) for _ in range(requests))
    return SimpleNamespace(
        history=history,
        past=batches(history, 5000),
        requests=[as_request(ids=chosen, user=0) for chosen in ids],
        trickle=batches(make_events(rng, requests * 10, *sizes), 100),
        sent=batches(make_events(rng, events, *sizes), options.batch),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--users", type=int, default=10_000)
    parser.add_argument("--items", type=int, default=10_000)
    parser.add_argument("--events", type=int, default=200_000)
    parser.add_argument("--batch", type=int, default=BATCH)
    parser.add_argument("--stores", default="embedded,valkey,1,3,6")
    options = parser.parse_args()
    work, rows = workload(options), []
    WORK.mkdir(parents=True, exist_ok=True)
    for name in options.stores.split(","):
        with ExitStack() as stack:
            pin(0)
            if name == "embedded":
                # Not the system's temporary folder, which may be in memory, where a flush is free.
                place, nodes = stack.enter_context(tempfile.TemporaryDirectory(dir=WORK)), []
            else:
                store = stack.enter_context(Redis() if name == "valkey" else Cluster(int(name)))
                place, nodes = store.url, getattr(store, "nodes", [store])
            pin()
            rows.append({"store": name} | asyncio.run(measure(place, nodes, work)))
    report("features", rows)


if __name__ == "__main__":
    main()
