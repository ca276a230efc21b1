"""A network with one huge embedding table: memory to compile and to serve it, and its size.

Private memory is Linux's RssAnon, which leaves out mapped files.
"""

import argparse
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import onnx
import psutil
from onnx import helper, numpy_helper

import shortlist
from benchmarks import harness
from benchmarks.networks import in_own_process
from testkit.servers import serve
from testkit.workloads import WORK

WIDTH, ITEMS, USERS, PIECE = 64, 1_000_000, 1000, 1 << 18


def private_megabytes(pid: int | str = "self") -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0]) / 1e3


def write_model(folder: Path, rows: int) -> Path:
    """The user's and the item's embedding come from one table, and meet in two layers."""
    rng = np.random.default_rng(0)
    piece = rng.standard_normal((PIECE, WIDTH), np.float32)
    with (folder / "table").open("wb") as file:
        for start in range(0, rows, PIECE):
            (piece[: rows - start] + np.float32(start / rows)).tofile(file)
    table = onnx.TensorProto(name="table", data_type=onnx.TensorProto.FLOAT, dims=[rows, WIDTH])
    table.data_location = onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table")
    shapes = {"first": (2 * WIDTH, 32), "second": (32, 1)}
    weights = [
        numpy_helper.from_array(rng.standard_normal(s, np.float32) / 8, n)
        for n, s in shapes.items()
    ]
    nodes = [
        helper.make_node("Gather", ["table", "viewer"], ["u"]),
        helper.make_node("Gather", ["table", "video"], ["i"]),
        helper.make_node("Mul", ["u", "i"], ["both"]),
        helper.make_node("Concat", ["both", "i"], ["x"], axis=1),
        helper.make_node("MatMul", ["x", "first"], ["hidden"]),
        helper.make_node("Relu", ["hidden"], ["active"]),
        helper.make_node("MatMul", ["active", "second"], ["score"]),
    ]
    inputs = [
        helper.make_tensor_value_info(n, onnx.TensorProto.INT64, ["n"]) for n in ("viewer", "video")
    ]
    graph = helper.make_graph(
        nodes, "big", inputs, [onnx.ValueInfoProto(name="score")], [table, *weights]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    (path := folder / "model.onnx").write_bytes(model.SerializeToString())
    return path


def profiles(rows: int) -> dict[str, dict[str, np.ndarray]]:
    rng = np.random.default_rng(1)
    return {
        "users": {"user_id": np.arange(USERS), "viewer": rng.integers(rows, size=USERS)},
        "items": {"item_id": np.arange(ITEMS), "video": rng.integers(rows, size=ITEMS)},
    }


def build(source: Path, rows: int, bundle: Path) -> dict[str, float]:
    done, seen = threading.Event(), []

    def watch() -> None:
        while not done.wait(0.005):
            seen.append(private_megabytes())

    (watcher := threading.Thread(target=watch)).start()
    start = time.perf_counter()
    try:
        shortlist.compile(source, bundle, **profiles(rows))
    finally:
        done.set()
        watcher.join()
    return {"compile s": time.perf_counter() - start, "compile private MB": max(seen)}


def opening(bundle: Path) -> dict[str, float]:
    """In a new process, with its imports."""
    start = time.perf_counter()
    model = shortlist.load(bundle)
    opened = time.perf_counter()
    model.score(ids=[1], user=1)
    return {"open s": opened - start, "first call s": time.perf_counter() - opened}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=4.0)
    rows = int(parser.parse_args().gigabytes * 2**30) // (4 * WIDTH)
    WORK.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as name:
        source, bundle = write_model(Path(name), rows), Path(name, "big")
        row = in_own_process(build, source, rows, bundle) | in_own_process(opening, bundle)
        size = sum(path.stat().st_size for path in bundle.rglob("*") if path.is_file())
        row["bundle over table"] = size / (rows * 4 * WIDTH)
        tables, rng = profiles(rows), np.random.default_rng(2)
        table = np.memmap(Path(name, "table"), np.float32, "r", shape=(rows, WIDTH))
        first, second = map(
            numpy_helper.to_array, onnx.load(source, load_external_data=False).graph.initializer[1:]
        )
        with serve(bundle) as server, shortlist.Client(server.address) as client:
            for user in range(200):
                ids = rng.integers(ITEMS, size=500)
                u, i = table[tables["users"]["viewer"][user]], table[tables["items"]["video"][ids]]
                expected = np.maximum(np.hstack([u * i, i]) @ first, 0) @ second
                harness.check(client.score("big", ids=ids, user=user), expected, 1e-5)
            pids = filter(psutil.pid_exists, {server.pid, *server.worker_pids()})
            row["worker private MB"] = max(map(private_megabytes, pids))
    harness.report("network-tables", [row])


if __name__ == "__main__":
    main()
