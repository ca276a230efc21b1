"""What an id table of a million items costs to build, to open and to update.

    python -m benchmarks.profiles [--quick]

Each step runs in a process of its own, so that its peak memory is its own. That peak includes any
pages of the table that the step mapped.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import shortlist
from benchmarks.harness import check, report
from testkit.workloads import WORK, catboost_model, documents

STORED, FEATURES, CANDIDATES = 120, 136, 500
VECTOR, HIDDEN = 64, 512
GROUP = 50_000


def item_ids(rows: Any, text: bool) -> Any:
    ids = np.asarray(rows) * 7919 + 2**40
    return [f"video-{value}" for value in ids.tolist()] if text else ids


def write_items(path: Path, kind: str, rows: int, text: bool) -> None:
    """Group n of the file holds `documents(seed=n)`."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def group(start: int) -> Any:
        x = documents(min(GROUP, rows - start), seed=start // GROUP)
        if kind == "trees":
            columns = {f"f{i}": x[:, i] for i in range(STORED)}
        else:
            columns = {"content": pa.FixedSizeListArray.from_arrays(x[:, :VECTOR].ravel(), VECTOR)}
        return pa.table({"item_id": item_ids(range(start, start + len(x)), text), **columns})

    with pq.ParquetWriter(path, group(0).schema, use_dictionary=False) as writer:
        for start in range(0, rows, GROUP):
            writer.write_table(group(start))


def write_network(path: Path) -> None:
    """An item tower whose 2 kB of output meet the candidate's own values."""
    from onnx import TensorProto, helper, numpy_helper, save

    rng = np.random.default_rng(0)
    shapes = {"w1": (VECTOR, HIDDEN), "w2": (HIDDEN, HIDDEN), "w3": (FEATURES - STORED, HIDDEN)}
    weights = [
        numpy_helper.from_array(rng.standard_normal(shape, np.float32) / shape[0] ** 0.5, name)
        for name, shape in {**shapes, "w4": (HIDDEN, 1)}.items()
    ]
    steps = [
        ("MatMul", ["content", "w1"], "a"),
        ("Relu", ["a"], "b"),
        ("MatMul", ["b", "w2"], "item"),
        ("MatMul", ["live", "w3"], "own"),
        ("Add", ["item", "own"], "c"),
        ("Relu", ["c"], "d"),
        ("MatMul", ["d", "w4"], "score"),
    ]
    content, live, score = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", width])
        for name, width in {"content": VECTOR, "live": FEATURES - STORED, "score": 1}.items()
    )
    nodes = [helper.make_node(op, inputs, [output]) for op, inputs, output in steps]
    graph = helper.make_graph(nodes, "ranker", [content, live], [score], weights)
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def expected_scores(source: Path, x: Any) -> Any:
    if source.suffix == ".cbm":
        import catboost

        return catboost.CatBoost().load_model(source).predict(x)
    import onnxruntime

    feed = {"content": x[:, :VECTOR], "live": x[:, STORED:]}
    return onnxruntime.InferenceSession(source).run(None, feed)[0]


def build(source: Path, bundle: Path, items: Path) -> dict[str, float]:
    start = time.perf_counter()
    shortlist.compile(source, bundle, items=items)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "build, s": seconds,
        "build peak, MB": peak / (1e6 if sys.platform == "darwin" else 1e3),
    }


def use(source: Path, bundle: Path, rows: int, text: bool) -> dict[str, float]:
    x = documents(CANDIDATES, seed=0)
    spread = item_ids(np.random.default_rng(0).integers(rows, size=CANDIDATES), text)
    marks = [time.perf_counter()]
    model = shortlist.load(bundle)
    marks.append(time.perf_counter())
    model.score(x[:, STORED:], ids=spread)
    marks.append(time.perf_counter())
    model.verify()
    marks.append(time.perf_counter())
    scores = model.score(x[:, STORED:], ids=item_ids(range(CANDIDATES), text))
    check(scores, expected_scores(source, x), 1e-5)
    times = dict(zip(("open, s", "first request, s", "verify, s"), np.diff(marks), strict=True))
    return {"table, MB": model.tables["item"].size / 1e6, **times}


def update(bundle: Path, items: Path) -> dict[str, float]:
    start = time.perf_counter()
    shortlist.update(bundle, bundle, items=items)
    return {"update 1,000 rows, s": time.perf_counter() - start}


def apart(step: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(step, *arguments).result()


def trial(source: Path, kind: str, rows: int, text: bool) -> dict[str, object]:
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        bundle, items, new = (Path(folder, name) for name in ("b", "items.parquet", "new.parquet"))
        apart(write_items, items, kind, rows, text)
        apart(write_items, new, kind, 1000, text)
        return {
            "model": kind,
            "ids": "strings" if text else "integers",
            "rows": f"{rows:,}",
            **apart(build, source, bundle, items),
            **apart(use, source, bundle, rows, text),
            **apart(update, bundle, new),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small tables, to see that it runs")
    parser.add_argument("--only", type=int, choices=range(3), help="the row of the table to run")
    given = parser.parse_args()
    quick = given.quick
    trees, network = apart(catboost_model, 20 if quick else 1000), WORK / "item-tower.onnx"
    apart(write_network, network)
    cases = [(trees, "trees", False), (trees, "trees", True), (network, "network", False)]
    cases = cases if given.only is None else [cases[given.only]]
    rows = 5000 if quick else 1_000_000
    report("profiles", [trial(source, kind, rows, text) for source, kind, text in cases])


if __name__ == "__main__":
    main()
