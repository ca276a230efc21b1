"""The bundles that `benchmarks.catalogue` times. Each is built once, and kept."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import shortlist
from testkit.architectures import SMALL, Size, export
from testkit.workloads import WORK, catboost_model, documents

STORED, VECTOR, GROUP = 120, 64, 50_000


@dataclass(frozen=True)
class Catalogue:
    bundle: Path
    count: int
    profiles: Callable[[int, int], dict]
    """Whole profiles without their ids, from a count and a seed."""
    one_column: str
    call: Callable[[int], dict]
    """The arguments beside `ids` for so many candidates."""

    def built(self, source: Callable[[], object], text: bool = False, **options) -> "Catalogue":
        if not self.bundle.exists():
            items = self.bundle.with_suffix(".parquet")
            items.parent.mkdir(parents=True, exist_ok=True)
            starts = range(0, self.count, GROUP)
            with pq.ParquetWriter(items, self._group(0, text).schema, compression=None) as writer:
                for start in starts:
                    writer.write_table(self._group(start, text))
            shortlist.compile(source(), self.bundle, items=items, **options)
            items.unlink()
        return self

    def _group(self, start: int, text: bool) -> pa.Table:
        ids = np.arange(start, min(start + GROUP, self.count))
        return as_table({"item_id": named(ids, text), **self.profiles(len(ids), start)})


def named(ids: np.ndarray, text: bool):
    return pa.array([f"video-{n}" for n in ids.tolist()], pa.large_string()) if text else ids


def as_table(columns: dict) -> pa.Table:
    def column(values):
        if getattr(values, "ndim", 1) == 1:
            return values
        return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])

    return pa.table({name: column(values) for name, values in columns.items()})


def _place(name: str, count: int) -> Path:
    return WORK / "catalogue" / f"{name}-{count}" / name


def trees(count: int, quick: bool, text: bool = False) -> Catalogue:
    """The reference model, with 120 of its 136 features stored."""

    def profiles(rows: int, seed: int) -> dict:
        return {f"f{at}": column for at, column in enumerate(documents(STORED, rows, seed))}

    def call(rows: int) -> dict:
        return {"candidates": documents(rows, 136 - STORED)}

    found = Catalogue(_place("strings" if text else "trees", count), count, profiles, "f0", call)
    return found.built(lambda: catboost_model(20 if quick else 1000), text)


def deepfm(count: int, quick: bool) -> Catalogue:
    size, bundle = SMALL if quick else Size(), _place("deepfm", count)

    def source() -> Path:
        export("deepfm", size, bundle.with_suffix(".onnx"))
        return bundle.with_suffix(".onnx")

    def call(rows: int) -> dict:
        return {"candidates": size.rows("candidate", rows), "user": 1}

    found = Catalogue(bundle, count, lambda n, seed: size.rows("item", n, seed), "item_0", call)
    return found.built(source, users={"user_id": np.arange(10), **size.rows("user", 10)})


def tower_weights() -> np.ndarray:
    return documents(2 * VECTOR, VECTOR, 7).reshape(2, VECTOR, VECTOR) / 8


def two_towers(count: int) -> Catalogue:
    """Each tower is one layer with tanh, and the score is the product of their outputs."""

    def source():
        import onnx

        model = onnx.parser.parse_model(f"""
            <ir_version: 8, opset_import: ["" : 17]>
            towers (float[n, {VECTOR}] content, float[n, {VECTOR}] taste) => (float[n, 1] score)
            <int64[1] axes = {{1}}> {{
                a = MatMul(content, item_weights)
                item = Tanh(a)
                b = MatMul(taste, user_weights)
                user = Tanh(b)
                both = Mul(item, user)
                score = ReduceSum(both, axes)
            }}""")
        for name, weights in zip(("item_weights", "user_weights"), tower_weights(), strict=True):
            model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
        return model

    def profiles(rows: int, seed: int) -> dict:
        return {"content": documents(rows, VECTOR, seed)}

    found = Catalogue(_place("towers", count), count, profiles, "content", lambda _: {"user": 1})
    return found.built(source, users={"user_id": np.arange(10), "taste": documents(10, VECTOR, 3)})
