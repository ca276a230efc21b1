"""Networks scored by id, against the whole graph in onnxruntime and against a split by hand.

Exports are kept under build/. `--keep` also keeps the bundles and uses those that are there, so
that building and timing can be separate runs.
"""

import argparse
import itertools
import multiprocessing
import os
import resource
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import shortlist
from benchmarks import harness
from benchmarks.networks_peers import split_by_hand, whole_graph
from testkit import architectures
from testkit.architectures import FEED, RECHUB, SMALL, Columns, Size
from testkit.servers import serve
from testkit.workloads import WORK

MODELS = [
    *("dlrm", "dlrm-bags", "dcn-v2-full", "dcn-v2-low-rank", "masknet", "fibinet-all", "ple-norm"),
    *("autoint-mha", "transformer", "two-tower", "deepfm", "mmoe", "din", "din-dice"),
]
CANDIDATES, USERS, PART = 500, 1000, 20_000
HELD = 100_000
"""The items that the peers hold. Later items repeat their profiles under new ids."""
FOLDER = WORK / "networks"


@dataclass(frozen=True)
class Workload:
    size: Size
    users: Columns
    items: Columns
    count: int

    def requests(self, candidates: int) -> Iterator[tuple[int, np.ndarray]]:
        """Enough different ids that their rows do not stay in any cache."""
        rng = np.random.default_rng(0)
        ids = rng.integers(self.count, size=(512, candidates))
        return itertools.cycle(zip(rng.integers(USERS, size=512).tolist(), ids, strict=True))


@cache
def workload(size: Size, count: int) -> Workload:
    return Workload(size, size.rows("user", USERS), size.rows("item", min(count, HELD)), count)


def write_table(path: Path, key: str, columns: Columns, count: int) -> None:
    def part(start: int) -> pa.Table:
        ids = np.arange(start, min(start + PART, count))
        rows = {name: values[ids % len(values)] for name, values in columns.items() if values.size}
        arrays = {
            name: v if v.ndim == 1 else pa.FixedSizeListArray.from_arrays(v.ravel(), v.shape[1])
            for name, v in rows.items()
        }
        return pa.table({key: ids} | arrays)

    with pq.ParquetWriter(path, part(0).schema, compression=None, use_dictionary=False) as writer:
        for start in range(0, count, PART):
            writer.write_table(part(start))


def export(name: str, size: Size, path: Path) -> None:
    from testkit import architectures_plain

    (architectures if name in RECHUB else architectures_plain).export(name, size, path)


def build(source: Path, size: Size, count: int, bundle: Path, int8: bool) -> None:
    work, folder = workload(size, count), bundle.with_name("tables")
    folder.mkdir(exist_ok=True)
    tables = {name: folder / f"{name}.parquet" for name in ("users", "items", "sample")}
    write_table(tables["users"], "user_id", work.users, USERS)
    write_table(tables["items"], "item_id", work.items, count)
    write_table(tables["sample"], "row", size.everything(1000), 1000)
    shortlist.compile(source, bundle, **(tables if int8 else tables | {"sample": None}), int8=int8)
    shutil.rmtree(folder)


def peak_megabytes() -> float:
    """On Linux a new process's ru_maxrss starts at its parent's."""
    status = Path("/proc/self/status")
    if not status.exists():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1e3


def in_own_process(function: Callable, *arguments: object):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def server_rate(bundle: Path, work: Workload, live: Columns | None, calls: int) -> float:
    """Documents per second of the server's CPU."""
    with serve(bundle) as server, shortlist.Client(server.address) as client:
        processes = [psutil.Process(pid) for pid in {server.pid, *server.worker_pids()}]
        spent = []
        for _ in range(2):  # The first pass maps the table's pages.
            for user, ids in itertools.islice(work.requests(CANDIDATES), calls):
                client.score(bundle.name, live, ids=ids, user=user)
            spent.append(sum(sum(process.cpu_times()[:2]) for process in processes))
    return calls * CANDIDATES / max(spent[1] - spent[0], 0.01)


def prepare(name: str, size: Size, given: argparse.Namespace) -> tuple[Path, dict[str, Path]]:
    """The source, and a bundle for each precision."""
    stem = f"{name}{'-small' * given.quick}"
    if not (source := FOLDER / f"{stem}.onnx").exists():
        in_own_process(export, name, size, source)
    kinds = ["float32"] if given.plain or name == "two-tower" else ["float32", "int8"]
    bundles = {kind: FOLDER / f"{stem}-{given.items}-{kind}" for kind in kinds}
    for kind, bundle in bundles.items():
        if not (given.keep and bundle.exists()):
            build(source, size, given.items, bundle, kind == "int8")
    return source, bundles


def trial(
    source: Path, bundles: dict[str, Path], work: Workload, given: argparse.Namespace
) -> dict[str, object]:
    models = {kind: shortlist.load(bundle) for kind, bundle in bundles.items()}
    live = work.size.rows("candidate", given.candidates)
    sent = live if models["float32"].schema.scoped("candidate") else None
    peers = {"whole": whole_graph, "by hand": split_by_hand}
    scorers = {
        key: _held(peer(source, work.users, work.items, live)) for key, peer in peers.items()
    }
    for kind, model in models.items():
        model.verify()  # A server's steady state: every page of the table is mapped and checked.
        scorers[kind] = lambda user, ids, model=model: model.score(sent, ids=ids, user=user)
    first = next(work.requests(given.candidates))
    for key, score in scorers.items():
        harness.check(score(*first), scorers["whole"](*first), 0.05 if key == "int8" else 1e-5)
    calls = {
        key: _cycling(score, work.requests(given.candidates)) for key, score in scorers.items()
    }
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    harness.pin()
    seconds = harness.race(calls, *((2, 0.01) if given.quick else (given.rounds, 0.05)))
    if cores:
        os.sched_setaffinity(0, cores)
    facts, ours = models["float32"].engine.describe(), seconds["float32"]
    row = {
        "docs/s": given.candidates / ours,
        "over the whole graph": seconds["whole"] / ours,
        "expected": facts["Expected speed-up"].removeprefix("about ").partition("x")[0],
        "over a split by hand": seconds["by hand"] / ours,
        "int8 over float32": ours / seconds["int8"] if "int8" in seconds else "",
        "bytes per item": facts["Bytes per item"],
    }
    if given.grpc:
        row["gRPC docs per CPU s"] = server_rate(bundles["float32"], work, sent, 300)
    return row


def _held(score: Callable) -> Callable:
    return lambda user, ids: score(user, ids % HELD)


def _cycling(score: Callable, requests: Iterator) -> Callable[[], object]:
    return lambda: score(*next(requests))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="of testkit's architectures")
    parser.add_argument("--items", type=int, default=HELD)
    parser.add_argument("--candidates", type=int, default=CANDIDATES)
    parser.add_argument("--rounds", type=int, default=9, help="0 builds, and times nothing")
    parser.add_argument("--plain", action="store_true", help="skip int8")
    parser.add_argument("--grpc", action="store_true", help="also time each through a server")
    parser.add_argument("--keep", action="store_true", help="keep the bundles, and use kept ones")
    parser.add_argument("--quick", action="store_true", help="tiny models, to see that it runs")
    given = parser.parse_args()
    if given.quick:
        given.items = 2000
        given.models = ["two-tower", "deepfm", "dlrm"] if given.models == MODELS else given.models
    FOLDER.mkdir(parents=True, exist_ok=True)
    rows = []
    for name in given.models:
        size = (
            replace(SMALL, layers=(128, 64)) if given.quick else Size() if name in RECHUB else FEED
        )
        source, bundles = prepare(name, size, given)
        if given.rounds:
            rows.append(
                {"model": name} | trial(source, bundles, workload(size, given.items), given)
            )
            print(f"{name}: {rows[-1]['over the whole graph']:.1f}x", flush=True)
        for bundle in () if given.keep else bundles.values():
            shutil.rmtree(bundle)
    harness.report("networks", rows)


if __name__ == "__main__":
    main()
