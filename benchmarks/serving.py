"""Documents per server CPU-second, through real servers with their default settings.

    python -m benchmarks.serving [CASE ...] [--quick]

Servers run on the first core and the generator on the last. Each figure is the median of
interleaved closed-loop rounds. The first row of each table is the one the others are compared with.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import catboost
import numpy as np

import shortlist
from benchmarks import serving_calls as calls
from benchmarks.harness import check, report
from benchmarks.serving_processes import ours, theirs
from shortlist.inputs.frame import Array
from shortlist.inputs.request import as_request
from shortlist.loadtest import Harness, Load, Summary, summarise
from testkit.architectures import SMALL, Size, export
from testkit.servers import cpu_seconds, family, resident_mb
from testkit.workloads import catboost_model, documents

Row = dict[str, Any]
MESSAGES = 16
STORED = 120
"""How many of the reference model's features are looked up by id."""


@dataclass(frozen=True)
class Effort:
    rounds: int = 5
    seconds: float = 0.8
    items: int = 1_000_000
    trees: int = 1000
    network: Size = field(default_factory=Size)


QUICK = Effort(1, 0.3, 5000, 20, SMALL)


def race(
    rivals: Mapping[str, tuple[calls.Calls, int]],
    expected: Array,
    effort: Effort,
    tolerance: float = 1e-6,
) -> list[Row]:
    """Each rival is its calls and its server's process id."""
    runs: dict[str, list[Summary]] = {name: [] for name in rivals}
    with ExitStack() as stack:
        harnesses = {}
        for name, (sent, pid) in rivals.items():
            check(sent.scores(), expected, tolerance)
            cpu = partial(cpu_seconds, pid)
            harness = Harness(sent.target, sent.traffic, connections=2, server_cpu=cpu)
            harnesses[name] = stack.enter_context(harness)
        for turn in range(effort.rounds):
            load = Load(concurrency=8, duration=effort.seconds, warmup=0 if turn else 0.3)
            for name, harness in harnesses.items():
                runs[name].append(summarise(harness.run(load)))
    return [_row(name, summaries) for name, summaries in runs.items()]


def _row(name: str, runs: list[Summary]) -> Row:
    if failed := [run.error_messages for run in runs if run.errors]:
        raise SystemExit(f"{name}: {failed[0]}")
    figures = {
        "docs/CPU-s": "documents_per_server_cpu_second",
        "docs/s": "documents_per_second",
        "server cores": "server_cores",
        "generator cores": "generator_cores",
    }
    medians = {
        title: statistics.median(getattr(run, figure) for run in runs)
        for title, figure in figures.items()
    }
    return {"call": name, **medians}


def compared(rows: list[Row]) -> list[Row]:
    return [row | {"ratio": row["docs/CPU-s"] / rows[0]["docs/CPU-s"]} for row in rows]


def _reference(effort: Effort, rows: int) -> tuple[Path, Array, Array]:
    """The model, the candidates of each message, and CatBoost's scores for them."""
    path, x = catboost_model(effort.trees), documents(MESSAGES * rows)
    scores = catboost.CatBoost().load_model(path).predict(x)
    return path, x.reshape(MESSAGES, rows, -1), scores.reshape(MESSAGES, rows)


def against_catboost(rows: int, effort: Effort) -> list[Row]:
    path, batches, expected = _reference(effort, rows)
    with ours(path) as server, theirs(path) as (address, pid):
        native = calls.native(server.address, path.stem, [as_request(x) for x in batches])
        rivals = {
            "grpc.aio + CatBoost, row-major": (calls.rival(address, "C", batches), pid),
            "grpc.aio + CatBoost, column-major": (calls.rival(address, "F", batches), pid),
            "Shortlist": (native, server.pid),
        }
        *peers, shortlisted = race(rivals, expected, effort)
    return compared([*sorted(peers, key=lambda row: -row["docs/CPU-s"]), shortlisted])


def footprint(effort: Effort) -> list[Row]:
    path, batches, expected = _reference(effort, 1000)
    start = time.perf_counter()
    with ours(path) as server:
        ready, idle = time.perf_counter() - start, resident_mb(server.pid)
        native = calls.native(server.address, path.stem, [as_request(x) for x in batches])
        race({"Shortlist": (native, server.pid)}, expected, effort)
        return [
            {
                "seconds from launch to ready": ready,
                "processes": len(family(server.pid)),
                "resident MB when idle": idle,
                "resident MB after load": resident_mb(server.pid),
            }
        ]


def by_id(effort: Effort) -> list[Row]:
    path, batches, _ = _reference(effort, 1000)
    model = catboost.CatBoost().load_model(path)
    profiles = documents(effort.items, STORED, seed=2)
    ids = np.random.default_rng(0).integers(effort.items, size=batches.shape[:2])
    batches[:, :, -STORED:] = profiles[ids]
    items = dict(zip(model.feature_names_[-STORED:], profiles.T, strict=True))
    with tempfile.TemporaryDirectory() as folder:
        shortlist.compile(path, Path(folder, "sent", "1"))
        table = {"item_id": np.arange(effort.items), **items}
        shortlist.compile(path, Path(folder, "stored", "1"), items=table)
        whole = [as_request(x) for x in batches]
        looked_up = [as_request(x[:, :-STORED], ids=i) for x, i in zip(batches, ids, strict=True)]
        with ours(Path(folder)) as server:
            rivals = {
                "all features sent": (calls.native(server.address, "sent", whole), server.pid),
                f"{STORED} by id": (calls.native(server.address, "stored", looked_up), server.pid),
            }
            return compared(race(rivals, np.array([model.predict(x) for x in batches]), effort))


def faces(effort: Effort) -> list[Row]:
    path, batches, expected = _reference(effort, 1000)
    with ours(path) as server:
        grpc, http, name = server.address, server.http_address, path.stem
        sent = {
            "native gRPC": calls.native(grpc, name, [as_request(x) for x in batches]),
            "tritonclient gRPC": calls.triton_grpc(grpc, name, batches),
            "tritonclient HTTP": calls.triton_http(http, name, batches),
            "plain JSON": calls.plain_json(http, name, batches),
        }
        return compared(race({k: (v, server.pid) for k, v in sent.items()}, expected, effort))


def deepfm(effort: Effort) -> list[Row]:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    size, count, rows = effort.network, effort.items // 10, 500
    users, items = size.rows("user", MESSAGES), size.rows("item", count)
    picks = np.random.default_rng(0).integers(count, size=(MESSAGES, rows))
    with tempfile.TemporaryDirectory() as folder:
        onnx, bundle = Path(folder, "deepfm.onnx"), Path(folder, "deepfm")
        export("deepfm", size, onnx)
        whole = onnxruntime.InferenceSession(onnx)
        requests, expected = [], []
        for user, ids in enumerate(picks):
            live = size.rows("candidate", rows, seed=user)
            requests.append(as_request(live, ids=ids, user=user))
            feed = live | {name: values[ids] for name, values in items.items()}
            feed |= {name: values[[user] * rows] for name, values in users.items()}
            expected.append(whole.run(None, {i.name: feed[i.name] for i in whole.get_inputs()})[0])
        tables = {
            "users": {"user_id": np.arange(MESSAGES), **users},
            "items": {"item_id": np.arange(count), **items},
        }
        with ours(shortlist.compile(onnx, bundle, **tables)) as server:
            sent = calls.native(server.address, bundle.name, requests)
            rivals = {f"DeepFM, {rows} of {count:,} items by id": (sent, server.pid)}
            return race(rivals, np.array(expected), effort, tolerance=1e-5)


CASES = {
    "reference": partial(against_catboost, 1000),
    "small": partial(against_catboost, 100),
    "footprint": footprint,
    "ids": by_id,
    "faces": faces,
    "deepfm": deepfm,
}


def choose(cases: Mapping[str, object], about: str | None) -> tuple[list[str], bool]:
    """The cases named on the command line, or all, and whether to be quick."""
    parser = argparse.ArgumentParser(
        description=about, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(cases))
    parser.add_argument("--quick", action="store_true", help="only check that it runs")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - cases.keys():
        parser.error(f"no such case: {', '.join(unknown)}")
    return arguments.cases or list(cases), arguments.quick


def main() -> None:
    names, quick = choose(CASES, __doc__)
    for name in names:
        print(f"{name}\n", flush=True)
        report(f"serving-{name}", CASES[name](QUICK if quick else Effort()))


if __name__ == "__main__":
    main()
