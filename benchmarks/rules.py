"""What a filter, a blend and a cap add to a served call, in the server's CPU time.

python -m benchmarks.rules
"""

import asyncio
import shutil
import statistics
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import uvloop

import shortlist
from benchmarks.harness import check, report
from benchmarks.serving_processes import ours
from shortlist.inputs.frame import Frame
from shortlist.inputs.tables import as_frame
from testkit.faces import declare, place
from testkit.servers import Server, cpu_seconds
from testkit.workloads import catboost_model, documents

ROWS, CALLS, ROUNDS = 1000, 800, 5
RULES = """
sent = ["promoted", "brand"]
[[stage]]
filter = "f0 > {least}"
[[stage]]
model = "ranker"
[[stage]]
blend = "where(promoted, 2, 1) * minmax(ranker)"
[[stage]]
cap = {{ by = "brand", most = 2 }}
"""
FILTERS = {"drops_none": -9, "drops_tenth": -1.28, "drops_half": 0}


def main() -> None:
    x, rng = documents(ROWS), np.random.default_rng(0)
    promoted, brands = rng.random(ROWS) < 0.05, rng.integers(50, size=ROWS)
    columns = {f"f{n}": x[:, n] for n in range(x.shape[1])} | {"promoted": promoted}
    tables = {
        "integer": pa.table(columns | {"brand": brands}),
        "text": pa.table(columns | {"brand": [f"brand {n}" for n in brands]}),
    }
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(catboost_model(), place(Path(folder), "ranker"))
        for name, least in FILTERS.items():
            declare(Path(folder), name, RULES.format(least=least))
        with ours(Path(folder)) as server, shortlist.Client(server.address) as client:
            scores = client.score("ranker", x)
            blend = (1 + promoted) * (scores - scores.min()) / np.ptp(scores)
            check(client.score("drops_none", tables["text"]), blend)
            rows = [
                uvloop.run(_case(server, kind, as_frame(table), callers))
                for kind, table in tables.items()
                for callers in (1, 8)
            ]
    report("rules", rows)


async def _case(server: Server, kind: str, frame: Frame, callers: int) -> dict[str, object]:
    """Every rival is sent the same request."""
    spent: dict[str, list[float]] = {name: [] for name in ("ranker", *FILTERS)}
    async with shortlist.AsyncClient(server.address) as client:

        async def call(name: str) -> None:
            for _ in range(CALLS // callers):
                await client.rank(name, frame, top_k=10)

        for _ in range(ROUNDS):
            for name, times in spent.items():
                start = cpu_seconds(server.pid)
                await asyncio.gather(*(call(name) for _ in range(callers)))
                times.append((cpu_seconds(server.pid) - start) / CALLS)
    plain, *others = (statistics.mean(times) for times in spent.values())
    more = {name: f"{time / plain - 1:+.0%}" for name, time in zip(FILTERS, others, strict=True)}
    return {"Brands": kind, "Callers": callers, "The model alone, us": plain * 1e6, **more}


if __name__ == "__main__":
    main()
