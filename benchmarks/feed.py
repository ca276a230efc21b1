"""The feed ranker through gRPC, against the same network served whole with profiles in Valkey.

    python -m benchmarks.feed [--data KUAIRAND] [--candidates N] [--quick]

Each side has the first core, which Valkey shares, and the generator has the last. Shortlist reads
live features from its default store for each request. Throughput is from a closed loop of 8, and
p50 from one caller. Ratios are against the first row.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import torch

import shortlist
from benchmarks import feed_rival
from benchmarks.harness import check, report
from benchmarks.serving_calls import Calls, native
from benchmarks.serving_processes import on_server_core, ours
from models.feed.dataset import SENT, TASKS, Columns, Dataset, read_dataset, take
from models.feed.learner import Learner
from models.feed.params import read_params
from models.feed.prepare import prepare
from models.feed.publish import compile_bundle, export
from shortlist.client.connection import Connection
from shortlist.files import open_table
from shortlist.inputs.request import as_request
from shortlist.loadtest import GrpcTarget, Harness, Load, Summary, Traffic, summarise
from testkit.servers import cpu_seconds
from testkit.stores import Redis
from testkit.workloads import WORK

MESSAGES = 64
INT8_TOLERANCE = 0.1


def build(data: Dataset, folder: Path) -> Learner:
    """The ranker as two bundles and two whole graphs."""
    learner = Learner("ranker", read_params(), data)
    learner.cluster(data)
    list(learner.learn(data))
    tiled = export(learner, data)
    onnx.save(tiled, folder / "tiled.onnx")
    onnx.save(export(learner, data, once=[*data.users, *data.context]), folder / "broadcast.onnx")
    for name in ("float32", "int8"):
        compile_bundle(tiled, data, folder / "repository" / name / "1", int8=name == "int8")
    shutil.copy(data.folder / "features.toml", folder / "repository")
    return learner


def live_users(data: Dataset, client: shortlist.Client, ids: np.ndarray) -> Columns:
    """Records these users' events, and gives their profiles with the features that follow."""
    events = open_table(data.folder / "events.parquet").read().to_pandas().sort_values("time")
    events = events[events["user"].isin(ids)]
    # In the last minute, so that no event leaves a counter's window while scores are checked.
    times = time.time() - np.linspace(60, 1, len(events))
    events = events.assign(id=np.arange(len(events)), time=times)
    for start in range(0, len(events), 2000):
        client.record(events[start : start + 2000])
    live = [client.features(model="float32", user=user) for user in ids.tolist()]
    profiles = take(data.users, data.users["user_id"].searchsorted(ids))
    return profiles | {name: np.stack([found[name] for found in live]) for name in live[0]}


@torch.no_grad()
def expected_scores(learner: Learner, *parts: Columns) -> np.ndarray:
    x = {name: torch.tensor(column) for part in parts for name, column in part.items()}
    return learner.network.logits(x).sigmoid().numpy()


@contextmanager
def theirs(folder: Path, users: Columns, items: Columns) -> Iterator[tuple[str, list[int]]]:
    """The rival's address, and the ids of its process and of Valkey's."""
    with ExitStack() as stack:
        with on_server_core():
            store = stack.enter_context(Redis())
            feed_rival.store(store.client, folder, *map(feed_rival.packed, (users, items)))
            command = [sys.executable, "-m", feed_rival.__name__, folder, store.url]
            rival = stack.enter_context(
                subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
            )
            stack.callback(rival.kill)
        yield rival.stdout.readline().strip(), [rival.pid, store.process.pid]


def rival_calls(address: str, graph: str, messages: np.ndarray, candidates: int) -> Calls:
    traffic = Traffic([row.tobytes() for row in messages], [candidates] * len(messages), label=None)
    return Calls(
        GrpcTarget(Connection(address), f"/Rival/{graph}"),
        traffic,
        lambda reply: np.frombuffer(reply, np.float32).reshape(-1, len(TASKS)),
    )


def race(rivals: Mapping[str, tuple[Calls, list[int]]], rounds: int, seconds: float) -> list[dict]:
    runs: dict[tuple[str, int], list[Summary]] = {}
    with ExitStack() as stack:
        harnesses = {
            name: stack.enter_context(
                Harness(calls.target, calls.traffic, server_cpu=partial(_cpu_seconds, pids))
            )
            for name, (calls, pids) in rivals.items()
        }
        for _ in range(rounds):
            for callers in (8, 1):
                load = Load(concurrency=callers, duration=seconds, warmup=0.2)
                for name, harness in harnesses.items():
                    runs.setdefault((name, callers), []).append(summarise(harness.run(load)))
    if failed := [run.error_messages for some in runs.values() for run in some if run.errors]:
        raise SystemExit(f"requests failed: {failed[0]}")
    rows = [_row(name, runs[name, 8], runs[name, 1]) for name in rivals]
    return [
        row | {f"{key} ratio": row[key] / rows[0][key] for key in ("docs/s", "p50 ms")}
        for row in rows
    ]


def _cpu_seconds(pids: list[int]) -> float:
    return sum(map(cpu_seconds, pids))


def _row(name: str, busy: list[Summary], alone: list[Summary]) -> dict:
    return {
        "server": name,
        "docs/s": statistics.median(run.documents_per_second for run in busy),
        "server cores": statistics.median(run.server_cores for run in busy),
        "generator cores": statistics.median(run.generator_cores for run in busy),
        "p50 ms": statistics.median(run.latency_ms["p50"] for run in alone),
    }


def measure(data: Dataset, folder: Path, candidates: int, quick: bool) -> list[dict]:
    learner, rng = build(data, folder), np.random.default_rng(0)
    rows = data.take(rng.integers(len(data), size=MESSAGES)).rows
    sent = {name: rows[name] for name in SENT}
    picked = [rng.permutation(len(data.items["item_id"]))[:candidates] for _ in range(MESSAGES)]
    ids = data.items["item_id"][picked]
    requests = [
        as_request(ids=ids[at], user=int(user), context=take(sent, at))
        for at, user in enumerate(rows["user_id"])
    ]
    messages = np.column_stack([rows["user_id"], *(sent[name] for name in feed_rival.SENT), ids])
    with ours(folder / "repository") as server, shortlist.Client(server.address) as client:
        users = live_users(data, client, rows["user_id"])
        expected = [
            expected_scores(learner, take(users | sent, [at]), take(data.items, picked[at]))
            for at in range(MESSAGES)
        ]
        with theirs(folder, users, data.items) as (address, pids):
            rivals = {
                f"whole, {graph}": (rival_calls(address, graph, messages, ids.shape[1]), pids)
                for graph in feed_rival.GRAPHS
            } | {
                f"Shortlist, {name}": (native(server.address, name, requests), [server.pid])
                for name in ("float32", "int8")
            }
            for name, (calls, _) in rivals.items():
                check(calls.scores(), expected, INT8_TOLERANCE if "int8" in name else 1e-5)
            return race(rivals, *((1, 0.5) if quick else (5, 1.0)))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, help="KuaiRand's folder; by default, generated data")
    parser.add_argument("--candidates", type=int, default=500)
    parser.add_argument("--quick", action="store_true", help="only check that it runs")
    args = parser.parse_args()
    WORK.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as name:
        prepare(args.data, Path(name, "rows"), read_params())
        data = read_dataset(Path(name, "rows"))
        data = data.take(slice(3000)) if args.quick else data
        report("feed", measure(data, Path(name), args.candidates, args.quick))


if __name__ == "__main__":
    main()
