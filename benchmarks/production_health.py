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

ROUNDS, SECONDS = 11, 0.5


def cost(server: Server, harness: Harness, load: Load) -> float:
    with shortlist.Client(server.address) as client:
        before = client.status().cpu_seconds
        calls = len(harness.run(load).samples.due)
        return (client.status().cpu_seconds - before) / calls


def compare(servers: list[Server], rows: int, rate: float | None) -> dict[str, object]:
    """Without a rate, as fast as the server answers."""
    traffic = Traffic([write_call(Call("", as_request(documents(rows))))], [rows])
    pace = {"rate": rate} if rate else {"concurrency": 8}
    load = Load(**pace, duration=SECONDS, warmup=0)
    with ExitStack() as stack:
        targets = (GrpcTarget(Connection(s.address), f"/{RANKER}/Score") for s in servers)
        harnesses = [stack.enter_context(Harness(target, traffic)) for target in targets]
        pairs = list(zip(servers, harnesses, strict=True))
        rounds = [[cost(*pair, load) for pair in pairs] for _ in range(1 + ROUNDS)][1:]
    return {
        "documents": rows,
        "calls/s": rate or "peak",
        "us with": median(on for on, _ in rounds) * 1e6,
        "us without": median(off for _, off in rounds) * 1e6,
        "% more": median(on / off - 1 for on, off in rounds) * 100,
    }


def main() -> None:
    sample = {f"f{at}": column for at, column in enumerate(documents(5000, seed=2).T)}
    with tempfile.TemporaryDirectory() as folder:
        bundle = shortlist.compile(catboost_model(), Path(folder, "ranker"), sample=sample)
        with ours(bundle) as on, ours(bundle, "--no-input-health") as off:
            cases = (100, None), (1000, None), (1000, 200)
            rows = [compare([on, off], *case) for case in cases]
            if not on.metric("shortlist_input_drift") or off.metric("shortlist_input_drift"):
                raise SystemExit("the two servers did not differ in their metrics")
    report("production-health", rows)


if __name__ == "__main__":
    main()
