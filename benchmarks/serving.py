"""The server's CPU time for one call, through real servers with their default settings.

    python -m benchmarks.serving [CASE ...] [--quick]

Servers run on the first core and callers on the last. Each figure is the median of interleaved
rounds. In each table the ratio is the peer's time over Shortlist's. It needs h2load, and the case
`triton` needs what serving_triton.py says.
"""

import argparse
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
from benchmarks.serving_drivers import Driver, by_client, by_h2load, by_lone_caller, counted, race
from benchmarks.serving_processes import ours, released, theirs
from benchmarks.serving_triton import perf_analyzer, triton
from shortlist.inputs.frame import Array
from shortlist.inputs.request import as_request
from testkit.architectures import SMALL, Size, export
from testkit.servers import family, resident_mb
from testkit.workloads import WORK, catboost_model, documents

Row = dict[str, Any]
MESSAGES = 16
STORED, SHARED = 120, 4
"""How many of the reference model's features are looked up by id, and sent as context."""
CALLERS = {"h2load": by_h2load, "grpcio": by_client}


@dataclass(frozen=True)
class Effort:
    rounds: int = 5
    seconds: float = 0.25
    items: int = 1_000_000
    trees: int = 1000
    network: Size = field(default_factory=Size)


QUICK = Effort(1, 0.1, 5000, 20, SMALL)


Rivals = Mapping[str, tuple[calls.Calls, int]]
"""Each is its calls and its server's process id."""


def timed(rivals: Rivals, effort: Effort, caller: Any = by_client) -> dict[str, float]:
    with ExitStack() as stack:
        drivers = {
            name: stack.enter_context(caller(sent, pid, effort.seconds))
            for name, (sent, pid) in rivals.items()
        }
        return race(drivers, effort.rounds)


def agree(rivals: Rivals, expected: Array, tolerance: float = 1e-6) -> None:
    for sent, _ in rivals.values():
        check(sent.scores(), expected, tolerance)


def compared(call: str, times: Mapping[str, float]) -> Row:
    """The last time against the best of the others."""
    *others, last = times.values()
    return {
        "call": call,
        **{f"{name}, us": us for name, us in times.items()},
        "ratio": min(others) / last,
    }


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
            "peer, row-major": (calls.rival(address, "C", batches), pid),
            "peer, column-major": (calls.rival(address, "F", batches), pid),
            "Shortlist": (native, server.pid),
        }
        agree(rivals, expected)
        return [
            compared(f"{rows:,} documents by {name}", timed(rivals, effort, caller))
            for name, caller in CALLERS.items()
        ]


def against_triton(effort: Effort) -> list[Row]:
    path, found = catboost_model(effort.trees), []
    with (
        ours(path) as server,
        triton(path) as (address, pid),
        tempfile.TemporaryDirectory() as folder,
    ):
        for rows in 1000, 100:
            _, batches, expected = _reference(effort, rows)
            drivers: dict[str, Driver] = {}
            for name, place, process, sent in [
                ("Triton, row-major", address, pid, batches),
                ("Triton, column-major", address, pid, batches.transpose(0, 2, 1)),
                ("Shortlist", server.address, server.pid, batches),
            ]:
                check(calls.triton_grpc(place, path.stem, sent).scores(), expected)
                tensor = Path(tempfile.mkdtemp(dir=folder), "input")
                tensor.write_bytes(sent[0].tobytes())
                send = partial(perf_analyzer, place, path.stem, tensor, sent[0].shape)
                drivers[name] = counted(process, send, effort.seconds)
            found.append(compared(f"{rows:,} documents", race(drivers, min(effort.rounds, 3))))
    return found


def against_release(effort: Effort) -> list[Row]:
    path, found = catboost_model(effort.trees), []
    with released(path) as old, ours(path) as new:
        servers = {"first release": old, "Shortlist": new}
        for rows in 100, 1000:
            _, batches, expected = _reference(effort, rows)
            requests = [as_request(x) for x in batches]
            rivals = {
                name: (calls.native(server.address, path.stem, requests), server.pid)
                for name, server in servers.items()
            }
            agree(rivals, expected)
            times = timed(rivals, effort, by_lone_caller)
            found.append(compared(f"median latency of a lone call of {rows:,}", times))
        rivals = {
            name: (
                calls.plain_json(server.http_address, path.stem, [{"rows": x} for x in batches]),
                server.pid,
            )
            for name, server in servers.items()
        }
        agree(rivals, expected)
        return [*found, compared("CPU for plain JSON, 1,000 documents", timed(rivals, effort))]


def footprint(effort: Effort) -> list[Row]:
    path, batches, _ = _reference(effort, 1000)
    start = time.perf_counter()
    with ours(path) as server:
        ready, idle = time.perf_counter() - start, resident_mb(server.pid)
        native = calls.native(server.address, path.stem, [as_request(x) for x in batches])
        timed({"Shortlist": (native, server.pid)}, effort)
        return [
            {
                "seconds from launch to ready": ready,
                "processes": len(family(server.pid)),
                "resident MB when idle": idle,
                "resident MB after load": resident_mb(server.pid),
            }
        ]


def stored_bundle(effort: Effort, folder: Path) -> tuple[list[dict[str, Any]], Array, Array]:
    """Compiles the reference model with stored items into `folder`.

    Returns the rows, context and ids of some requests, their whole matrices and CatBoost's scores.
    """
    path, batches, _ = _reference(effort, 1000)
    model = catboost.CatBoost().load_model(path)
    names, profiles = model.feature_names_, documents(effort.items, STORED, seed=2)
    ids = np.random.default_rng(0).integers(effort.items, size=batches.shape[:2])
    batches[:, :, -STORED:], batches[:, :, :SHARED] = profiles[ids], batches[:, :1, :SHARED]
    items = dict(zip(names[-STORED:], profiles.T, strict=True))
    shortlist.compile(path, folder, items={"item_id": np.arange(effort.items), **items})
    bodies = [
        {
            "rows": dict(zip(names[SHARED:-STORED], x.T[SHARED:].copy(), strict=False)),
            "context": dict(zip(names[:SHARED], x[0].tolist(), strict=False)),
            "ids": some,
        }
        for x, some in zip(batches, ids, strict=True)
    ]
    return bodies, batches, np.array([model.predict(x) for x in batches])


def by_id(effort: Effort) -> list[Row]:
    """The top 10 of 1,000, with a context, and with the items' features sent or stored."""
    with tempfile.TemporaryDirectory() as folder:
        bodies, batches, scores = stored_bundle(effort, Path(folder, "stored", "1"))
        shortlist.compile(catboost_model(effort.trees), Path(folder, "sent", "1"))
        whole, looked_up = list(map(as_request, batches)), list(map(calls.request_of, bodies))
        with ours(Path(folder)) as server:
            rivals = {
                "all sent": (calls.native(server.address, "sent", whole, 10), server.pid),
                "by id": (calls.native(server.address, "stored", looked_up, 10), server.pid),
            }
            agree(rivals, -np.sort(-scores)[:, :10])
            return [
                compared(f"{STORED} features by id, by {name}", timed(rivals, effort, caller))
                for name, caller in CALLERS.items()
            ]


def faces(effort: Effort) -> list[Row]:
    path, batches, expected = _reference(effort, 1000)
    with ours(path) as server:
        grpc, http, name = server.address, server.http_address, path.stem
        sent = {
            "native gRPC": calls.native(grpc, name, [as_request(x) for x in batches]),
            "tritonclient gRPC": calls.triton_grpc(grpc, name, batches),
            "tritonclient HTTP": calls.triton_http(http, name, batches),
            "plain JSON": calls.plain_json(http, name, [{"rows": x} for x in batches]),
        }
        rivals = {face: (how, server.pid) for face, how in sent.items()}
        agree(rivals, expected)
        times = timed(rivals, effort)
    return [
        {"call": face, "us": us, "ratio": times["native gRPC"] / us} for face, us in times.items()
    ]


def deepfm_bundle(effort: Effort, folder: Path) -> tuple[Path, list[dict[str, Any]], Array]:
    """The bundle, the rows, ids and user of some requests, and onnxruntime's scores for them."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    size, count, rows = effort.network, effort.items // 10, 500
    users, items = size.rows("user", MESSAGES), size.rows("item", count)
    picks = np.random.default_rng(0).integers(count, size=(MESSAGES, rows))
    onnx = WORK / f"served-deepfm-{effort.items}.onnx"
    if not onnx.exists():
        WORK.mkdir(parents=True, exist_ok=True)
        export("deepfm", size, onnx)
    whole = onnxruntime.InferenceSession(onnx)
    requests, expected = [], []
    for user, ids in enumerate(picks):
        live = size.rows("candidate", rows, seed=user)
        requests.append({"rows": live, "ids": ids, "user": user})
        feed = live | {name: values[ids] for name, values in items.items()}
        feed |= {name: values[[user] * rows] for name, values in users.items()}
        expected.append(whole.run(None, {i.name: feed[i.name] for i in whole.get_inputs()})[0])
    tables = {
        "users": {"user_id": np.arange(MESSAGES), **users},
        "items": {"item_id": np.arange(count), **items},
    }
    return shortlist.compile(onnx, folder / "deepfm", **tables), requests, np.array(expected)


def deepfm(effort: Effort) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        bundle, bodies, expected = deepfm_bundle(effort, Path(folder))
        with ours(bundle) as server:
            sent = calls.native(server.address, bundle.name, list(map(calls.request_of, bodies)))
            rivals = {"DeepFM, 500 items by id": (sent, server.pid)}
            agree(rivals, expected, 1e-5)
            return [{"call": call, "us": us} for call, us in timed(rivals, effort).items()]


CASES = {
    "reference": partial(against_catboost, 1000),
    "small": partial(against_catboost, 100),
    "triton": against_triton,
    "release": against_release,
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
