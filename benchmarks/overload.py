"""Goodput, health checks and memory at twice and at five times the load, with default settings.

    python -m benchmarks.overload [CASE ...] [--quick]

The peak is the goodput of closed loops before and after each open loop. Every request has 250 ms,
which the gRPC caller tells the server and the HTTP caller does not.
"""

import statistics
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import serving_calls as calls
from benchmarks.harness import report
from benchmarks.serving import MESSAGES, QUICK, Effort, Row, choose, deepfm_bundle, stored_bundle
from benchmarks.serving_processes import ours
from shortlist.loadtest import Harness, Load, summarise
from testkit.faces import http
from testkit.servers import Server, resident_mb
from testkit.workloads import catboost_model, documents

DEADLINE = 0.25


def overloaded(path: Path, bodies: list[dict[str, Any]], effort: Effort) -> list[Row]:
    rows = []
    with ours(path) as server:
        faces = {
            "gRPC": calls.native(server.address, path.stem, list(map(calls.request_of, bodies))),
            "JSON": calls.plain_json(server.http_address, path.stem, bodies),
        }
        for face, sent in faces.items():
            with Harness(sent.target, sent.traffic, connections=2) as harness:
                for factor in 2, 5:
                    trials = [
                        _trial(server, harness, factor, effort)
                        for _ in range((effort.rounds + 1) // 2)
                    ]
                    medians = {k: statistics.median(t[k] for t in trials) for k in trials[0]}
                    rows.append({"face": face, "load": f"{factor}x", **medians})
    return rows


def _trial(server: Server, harness: Harness, factor: int, effort: Effort) -> dict[str, float]:
    closed = Load(concurrency=8, duration=1.2 * effort.seconds, warmup=0.1)
    peak, calm = summarise(harness.run(closed)).goodput, resident_mb(server.pid)
    seconds, waits, memory = 5 * effort.seconds, [], []

    def watch() -> None:
        end = time.monotonic() + seconds
        while (start := time.monotonic()) < end:
            assert http(server.http_address, "/v2/health/live").status == 200
            waits.append(time.monotonic() - start)
            memory.append(resident_mb(server.pid))
            time.sleep(0.1)

    load = Load(factor * peak, duration=seconds, warmup=0, deadline=DEADLINE)
    run = harness.run(load, watch)
    samples = run.samples
    in_time = samples.having("OK") & (samples.latency <= DEADLINE)
    # Replies of the second half, by when the queue has settled and before it drains.
    ends = (samples.due + samples.latency)[in_time]
    goodput = np.count_nonzero((ends > seconds / 2) & (ends <= seconds)) / (seconds / 2)
    return {
        "peak/s": peak,
        "% kept": 100 * goodput / statistics.mean([peak, summarise(harness.run(closed)).goodput]),
        "% offered": 100 * float((~samples.having("NOT_SENT")).mean()),
        "slowest health, ms": 1000 * max(waits),
        "memory added, MB": max(memory) - calm,
        "generator cores": summarise(run).generator_cores,
    }


def trees(rows: int, effort: Effort) -> list[Row]:
    batches = documents(MESSAGES * rows).reshape(MESSAGES, rows, -1)
    return overloaded(catboost_model(effort.trees), [{"rows": x} for x in batches], effort)


def trees_by_id(effort: Effort) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        bodies, _, _ = stored_bundle(
            replace(effort, items=effort.items // 10), Path(folder, "trees")
        )
        return overloaded(Path(folder, "trees"), bodies, effort)


def network(effort: Effort) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        bundle, bodies, _ = deepfm_bundle(effort, Path(folder))
        return overloaded(bundle, bodies, effort)


CASES = {
    "trees": partial(trees, 1000),
    "small": partial(trees, 100),
    "ids": trees_by_id,
    "network": network,
}


def main() -> None:
    names, quick = choose(CASES, __doc__)
    for name in names:
        print(f"{name}\n", flush=True)
        report(f"overload-{name}", CASES[name](QUICK if quick else Effort()))


if __name__ == "__main__":
    main()
