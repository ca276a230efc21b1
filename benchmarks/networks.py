"""Networks scored by id, against the whole graph in onnxruntime with its profiles in memory.

The rival gathers from at most 100,000 items, so it misses the CPU's caches no more often than
Shortlist does. Exports are kept; bundles are built for each run and removed after it.
"""

import argparse
import itertools
import multiprocessing
import os
import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import onnxruntime
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import shortlist
from benchmarks import harness
from testkit.architectures import RECHUB, SMALL, Columns, Size, export
from testkit.servers import serve
from testkit.workloads import WORK

MODELS = ["two-tower", "deepfm", "wide-deep", "mmoe", "din", "din-dice", "dcn"]
VARIANTS = {"deepfm": "int8", "wide-deep": "int8", "din": "no kernel", "din-dice": "no kernel"}
THROUGH_GRPC = {"deepfm", "wide-deep"}
CANDIDATES, USERS, PART = 500, 1000, 20_000
HELD = 100_000
"""The items that the rival holds. Later items repeat their profiles under new ids."""


@dataclass(frozen=True)
class Workload:
    size: Size
    users: Columns
    items: Columns
    live: Columns
    folder: Path
    count: int

    def requests(self) -> Iterator[tuple[int, np.ndarray]]:
        """Enough different ids that their rows do not stay in any cache."""
        rng = np.random.default_rng(0)
        ids = rng.integers(self.count, size=(512, CANDIDATES))
        return itertools.cycle(zip(rng.integers(USERS, size=512).tolist(), ids, strict=True))


def write_table(path: Path, key: str, columns: Columns, count: int) -> None:
    def part(start: int) -> pa.Table:
        ids = np.arange(start, min(start + PART, count))
        rows = {name: values[ids % len(values)] for name, values in columns.items()}
        arrays = {
            name: v if v.ndim == 1 else pa.FixedSizeListArray.from_arrays(v.ravel(), v.shape[1])
            for name, v in rows.items()
        }
        return pa.table({key: ids} | arrays)

    with pq.ParquetWriter(path, part(0).schema, compression=None, use_dictionary=False) as writer:
        for start in range(0, count, PART):
            writer.write_table(part(start))


def build(source: Path, folder: Path, bundle: Path, variant: str) -> dict[str, float]:
    """Runs in a process of its own, whose peak memory is then the build's."""
    tables = {"users": folder / "users.parquet", "items": folder / "items.parquet"}
    options = {"int8": True, "sample": folder / "sample.parquet"} if variant == "int8" else {}
    unfused = mock.patch(
        "shortlist.compiler.network.emit.assemble.fuse_attention", return_value=None
    )
    start = time.perf_counter()
    with unfused if variant == "no kernel" else nullcontext():
        shortlist.compile(source, bundle, **tables, **options)
    return {"build s": time.perf_counter() - start, "build MB": peak_megabytes()}


def peak_megabytes() -> float:
    """On Linux a new process's ru_maxrss starts at its parent's."""
    status = Path("/proc/self/status")
    if not status.exists():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1e3


def in_own_process(function: Callable, *arguments: object):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def whole_graph(source: Path, work: Workload) -> Callable[[int, np.ndarray], np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(source, options)
    names = {spec.name for spec in session.get_inputs()}
    users, items, live = (
        {name: values for name, values in columns.items() if name in names}
        for columns in (work.users, work.items, work.live)
    )

    def score(user: int, ids: np.ndarray) -> np.ndarray:
        rows = ids % HELD
        feed = {name: values[user : user + 1].repeat(len(ids), 0) for name, values in users.items()}
        feed |= {name: values.take(rows, 0) for name, values in items.items()}
        return session.run(None, feed | live)[0]

    return score


def server_rate(bundle: Path, work: Workload, calls: int) -> float:
    """Documents per second of the server's CPU."""
    with serve(bundle) as server, shortlist.Client(server.address) as client:
        processes = [psutil.Process(pid) for pid in {server.pid, *server.worker_pids()}]
        spent = []
        for _ in range(2):  # The first pass maps the table's pages.
            for user, ids in itertools.islice(work.requests(), calls):
                client.score(bundle.name, work.live, ids=ids, user=user)
            spent.append(sum(sum(process.cpu_times()[:2]) for process in processes))
    return calls * CANDIDATES / max(spent[1] - spent[0], 0.01)


def trial(name: str, variant: str, work: Workload, quick: bool) -> dict[str, object]:
    source = WORK / f"network-{name}{'-small' * quick}.onnx"
    if not source.exists():
        in_own_process(export, name, work.size, source)
    with tempfile.TemporaryDirectory(dir=work.folder) as folder:
        bundle = Path(folder, name)
        built = in_own_process(build, source, work.folder, bundle, variant)
        start = time.perf_counter()
        model = shortlist.load(bundle)
        opening = time.perf_counter() - start
        live = work.live if model.schema.scoped("candidate") else None
        rivals = {
            "whole": whole_graph(source, work),
            "ours": lambda user, ids: model.score(live, ids=ids, user=user),
        }
        first = next(work.requests())
        tolerance = 0.05 if variant == "int8" else 1e-5
        harness.check(rivals["ours"](*first), rivals["whole"](*first), tolerance)
        model.verify()  # A server's steady state: every page of the table is mapped and checked.
        calls = {key: _cycling(score, work.requests()) for key, score in rivals.items()}
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
        harness.pin()
        seconds = harness.race(calls, *((2, 0.01) if quick else (9, 0.1)))
        if cores:
            os.sched_setaffinity(0, cores)
        row = {
            "model": f"{name}, {variant}" if variant else name,
            "whole docs/s": CANDIDATES / seconds["whole"],
            "docs/s": CANDIDATES / seconds["ours"],
            "speed-up": seconds["whole"] / seconds["ours"],
            "bytes per item": model.engine.describe()["Bytes per item"],
            **built,
            "open s": opening,
        }
        if name in THROUGH_GRPC:
            row["gRPC docs per CPU s"] = server_rate(bundle, work, 10 if quick else 300)
    return row


def _cycling(score: Callable, requests: Iterator) -> Callable[[], object]:
    return lambda: score(*next(requests))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help=f"any of {', '.join(RECHUB)}")
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--plain", action="store_true", help="skip int8 and the run with no kernel")
    parser.add_argument("--quick", action="store_true", help="tiny models, to see that it runs")
    given = parser.parse_args()
    size, count = (
        (Size(**vars(SMALL) | {"layers": (128, 64)}), 2000)
        if given.quick
        else (Size(), given.items)
    )
    WORK.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        profiles = size.rows("user", USERS), size.rows("item", min(count, HELD))
        work = Workload(size, *profiles, size.rows("candidate", CANDIDATES), Path(folder), count)
        write_table(work.folder / "users.parquet", "user_id", work.users, USERS)
        write_table(work.folder / "items.parquet", "item_id", work.items, count)
        write_table(work.folder / "sample.parquet", "row", size.everything(1000), 1000)
        rows = []
        for name in given.models:
            for variant in dict.fromkeys(["", "" if given.plain else VARIANTS.get(name, "")]):
                rows.append(trial(name, variant, work, given.quick))
                print(f"{rows[-1]['model']}: {rows[-1]['speed-up']:.1f}x", flush=True)
    harness.report("networks", rows)


if __name__ == "__main__":
    main()
