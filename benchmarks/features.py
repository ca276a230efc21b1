"""Live features on each store: events per second, the time added to a request, a record's size.

    python -m benchmarks.features [--quick] [--users N] [--items N]

Both paths are those of a server's worker, less gRPC: Record decodes a packed message and returns
once the store has committed; a request gets its live inputs filled in. Valkey or Redis runs on
another core, and is left out if neither is installed. Users are uniform and items are Zipf-like.
"""

import argparse
import asyncio
import statistics
import tempfile
import time
import uuid
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np

from benchmarks.harness import check, pin, report
from shortlist.features.declarations import declare
from shortlist.features.history import replay
from shortlist.features.serving import messages
from shortlist.features.serving.live import LiveFeatures
from shortlist.features.state import buckets
from shortlist.features.state.feature_state import State
from shortlist.features.state.stores import open_store
from shortlist.inputs.request import as_request
from shortlist.schema import Input, Schema
from shortlist.v1.features_pb2 import RecordRequest
from testkit.stores import PROGRAM, Redis
from testkit.workloads import WORK

DECLARED = declare("""
session.viewed = {action = "view", length = 1000}
counter.item_views_1h = {action = "view", by = "item", window = "1h"}
counter.item_views_7d = {action = "view", by = "item", window = "7d"}
counter.item_clicks_1h = {action = "click", by = "item", window = "1h"}
counter.item_clicks_1d = {action = "click", by = "item", window = "1d"}
counter.item_likes_30d = {action = "like", by = "item", window = "30d"}
""")
INPUTS = Input("viewed", "int64", (1000,), "context"), *map(Input, DECLARED.counter)
BATCH, CANDIDATES, DAY = 1000, 500, 86400


def make_events(rng, count, options, days=0.0, ids="ordered"):
    popularity = 1 / (np.arange(options.items) + 10)
    first = int(rng.integers(2**60))
    return {
        "id": [f"e{first + n}" if ids == "ordered" else str(uuid.uuid4()) for n in range(count)],
        "time": time.time() - np.sort(rng.uniform(0, days * DAY, count))[::-1],
        "user": rng.integers(options.users, size=count),
        "item": rng.choice(options.items, count, p=popularity / popularity.sum()),
        "action": rng.choice(["view", "click", "like"], count, p=[0.7, 0.25, 0.05]).tolist(),
    }


def batches(events):
    return [
        messages.write_events({name: part[start : start + BATCH] for name, part in events.items()})
        for start in range(0, len(events["id"]), BATCH)
    ]


async def events_per_second(live, sent):
    start, recorded = time.perf_counter(), 0
    for data in sent:
        receipt, _ = await live.record(
            lambda data=data: messages.read_events(RecordRequest.FromString(data)), large=False
        )
        recorded += receipt.recorded
    return recorded / (time.perf_counter() - start)


async def fill_times(live, scorer, requests):
    times = []
    for request in requests:
        start = time.perf_counter()
        _, flags = await live.fill(request, scorer)
        times.append((time.perf_counter() - start) * 1000)
        assert not flags
    return statistics.median(times), float(np.percentile(times, 99))


async def verify(live, history, ids):
    now = time.time()
    served = await live.read(messages.as_query(0, ids, at=now))
    rows = {"time": np.full(len(ids), now), "user": np.zeros(len(ids), int), "item": ids}
    for name, values in replay(DECLARED, history, rows).items():
        check(np.broadcast_to(served[name], values.shape), values)
    assert np.count_nonzero(served["viewed"]) > 900, "the session is not full"


async def measure(name, place, options):
    rng, live = np.random.default_rng(0), LiveFeatures(State(DECLARED, open_store(place)))
    history = make_events(rng, options.history, options, days=30)
    history["user"][rng.choice(options.history, 2000, replace=False)] = 0
    await events_per_second(live, batches(history))
    await verify(live, history, np.arange(CANDIDATES))

    row = {"store": name}
    scorer = SimpleNamespace(schema=Schema(INPUTS), attribute_names=())
    # The most popular items have the longest records.
    for title, pool in ("any items", options.items), ("top items", CANDIDATES):
        ids = (rng.choice(pool, CANDIDATES, replace=False) for _ in range(options.requests))
        requests = [as_request(ids=chosen, user=0) for chosen in ids]
        median, tail = await fill_times(live, scorer, requests)
        row |= {f"fill p50 ms, {title}": median, f"fill p99 ms, {title}": tail}
    for ids in "ordered", "random":
        sent = batches(make_events(rng, options.events, options, ids=ids))
        row[f"events/s, {ids} ids"] = await events_per_second(live, sent)
    await live.close()
    return row


def largest_counter(rounds):
    """One series of one key, with events at every age, at many points in time."""
    rng, records, largest, count = np.random.default_rng(0), [b""], 0, 10_000
    owners, marks = np.zeros(count, int), np.full(count, buckets.series_mark("clicks"))
    for now in 1.7e9 + rng.uniform(0, DAY, rounds).cumsum():
        times = now - np.exp(rng.uniform(0, np.log(40 * DAY), count))
        records = buckets.add(records, owners, marks, times, np.ones(count))
        largest = max(largest, len(records[0]))
    return {"events on one counter key": rounds * count, "largest record, bytes": largest}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--users", type=int, default=10_000)
    parser.add_argument("--items", type=int, default=10_000)
    options = parser.parse_args()
    sizes = (5_000, 3_000, 10) if options.quick else (500_000, 100_000, 2_000)
    options.history, options.events, options.requests = sizes

    WORK.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        # Not the system's temporary folder, which may be in memory, where a flush is free.
        places = {"embedded": stack.enter_context(tempfile.TemporaryDirectory(dir=WORK))}
        if PROGRAM:
            pin(0)
            places[PROGRAM.rpartition("/")[2]] = stack.enter_context(Redis()).url
        pin()
        rows = [asyncio.run(measure(name, place, options)) for name, place in places.items()]
    report("features", rows)
    report("features_size", [largest_counter(10 if options.quick else 500)])


if __name__ == "__main__":
    main()
