"""What the metrics of input health cost: a server's CPU per call, with them and without.

    python -m benchmarks.production_health

The reference model, with a reference for drift, is sent all 136 inputs as a matrix.
"""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import shortlist
from benchmarks.harness import report
from benchmarks.serving_processes import ours
from shortlist.client.connection import Connection
from shortlist.inputs.request import Call, as_request
from shortlist.loadtest import GrpcTarget, Harness, Load, Traffic
from shortlist.wire import RANKER
from shortlist.wire.requests import write_call
from testkit.servers import Server
from testkit.workloads import catboost_model, documents

ROUNDS, SECONDS = 5, 0.25
FLAGS = [["--no-input-health"], [], [], ["--no-input-health"]] * 2
"""Of each server. Two processes with the same settings can differ by several percent."""


def cost(server: Server, harness: Harness, load: Load) -> float:
    with shortlist.Client(server.address) as client:
        before = client.status().cpu_seconds
        calls = len(harness.run(load).samples.due)
        return (client.status().cpu_seconds - before) / calls


def compare(servers: list[Server], rows: int, rate: float | None) -> dict[str, object]:
    """Without a rate, calls come as fast as they can."""
    traffic = Traffic([write_call(Call("", as_request(documents(rows))))], [rows])
    pace = {"rate": rate} if rate else {"concurrency": 8}
    load = Load(**pace, duration=SECONDS, warmup=0)
    with ExitStack() as stack:
        targets = (GrpcTarget(Connection(s.address), f"/{RANKER}/Score") for s in servers)
        harnesses = [stack.enter_context(Harness(target, traffic)) for target in targets]
        pairs = list(zip(servers, harnesses, strict=True))
        costs: dict[int, list[float]] = {server.pid: [] for server in servers}
        for number in range(1 + ROUNDS):
            for server, harness in pairs[:: -1 if number % 2 else 1]:
                costs[server.pid].append(cost(server, harness, load) * 1e6)
    each = [median(found[1:]) for found in costs.values()]
    on, off = ([v for v, own in zip(each, FLAGS, strict=True) if bool(own) == x] for x in (0, 1))
    return {
        "documents": rows,
        "calls/s": rate or "peak",
        "us with": " ".join(f"{value:.1f}" for value in sorted(on)),
        "us without": " ".join(f"{value:.1f}" for value in sorted(off)),
        "% more": (median(on) / median(off) - 1) * 100,
    }


def main() -> None:
    sample = {f"f{at}": column for at, column in enumerate(documents(5000, seed=2).T)}
    with tempfile.TemporaryDirectory() as folder:
        bundle = shortlist.compile(catboost_model(), Path(folder, "ranker"), sample=sample)
        with ExitStack() as stack:
            off, on, *_ = servers = [stack.enter_context(ours(bundle, *own)) for own in FLAGS]
            rows = [compare(servers, *case) for case in [(100, None), (1000, None), (1000, 200)]]
            if not on.metric("shortlist_input_drift") or off.metric("shortlist_input_drift"):
                raise SystemExit("the two servers did not differ in their metrics")
    report("production-health", rows)


if __name__ == "__main__":
    main()
