"""Imported tree models against the same trees from a native file, scikit-learn and onnxruntime.

The first run trains and exports the models, which takes a few minutes.
"""

import argparse
import json
import pickle
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import shortlist
from benchmarks.harness import check, pin, race, report
from benchmarks.trees_others import trained
from shortlist.runtime.network.sessions import open_session
from testkit.workloads import WORK, catboost_model, documents, training_set

FOLDER = WORK / "imports"
XGBOOST, LIGHTGBM, CATBOOST = "XGBoost, depth 5", "LightGBM, 31 leaves", "CatBoost, depth 6"
ESTIMATORS = {
    "GradientBoosting, 300 trees of depth 4": (
        "GradientBoostingRegressor",
        {"n_estimators": 300, "max_depth": 4, "max_features": 0.1},
    ),
    "HistGradientBoosting, 300 trees of 31 leaves": (
        "HistGradientBoostingRegressor",
        {"max_iter": 300, "early_stopping": False, "max_features": 0.25},
    ),
    "RandomForest, 100 trees of depth 8": (
        "RandomForestRegressor",
        {"max_depth": 8, "max_features": "sqrt"},
    ),
    "RandomForest, 100 trees of any depth": ("RandomForestRegressor", {"max_features": "sqrt"}),
}
WIDTH = 136


def kept(name: str, make: Callable[[], bytes]) -> Path:
    path = FOLDER / name
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        path.write_bytes(make())
    return path


def native(name: str) -> Path:
    return catboost_model() if name == CATBOOST else trained(name)


def as_onnx(name: str) -> bytes:
    if name == CATBOOST:
        import catboost

        catboost.CatBoost().load_model(native(name)).save_model(FOLDER / "export", format="onnx")
        return (FOLDER / "export").read_bytes()
    import lightgbm
    import onnxmltools
    import xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType

    types = [("input", FloatTensorType([None, WIDTH]))]
    if name == LIGHTGBM:
        graph = onnxmltools.convert_lightgbm(lightgbm.Booster(model_file=native(name)), "m", types)
    else:
        graph = onnxmltools.convert_xgboost(xgboost.Booster(model_file=native(name)), "m", types)
    return graph.SerializeToString()


def dumped() -> list[Any]:
    import xgboost

    texts = xgboost.Booster(model_file=native(XGBOOST)).get_dump(dump_format="json")
    return list(map(json.loads, texts))


def last_on_the_left(node: Any) -> float:
    return float(np.nextafter(np.float32(node["split_condition"]), -np.inf))


def as_ranklib() -> bytes:
    def split(node: Any) -> str:
        if "leaf" in node:
            return f"<split><output>{node['leaf']}</output></split>"
        feature = f"<feature>{int(node['split'][1:]) + 1}</feature>"
        sides = "".join(map(split, node["children"]))
        return f"<split>{feature}<threshold>{last_on_the_left(node)}</threshold>{sides}</split>"

    trees = "".join(f'<tree weight="1">{split(root)}</tree>' for root in dumped())
    return f"## LambdaMART\n<ensemble>{trees}</ensemble>".encode()


def as_solr() -> bytes:
    def split(node: Any) -> Any:
        if "leaf" in node:
            return {"value": node["leaf"]}
        left, right = map(split, node["children"])
        threshold = last_on_the_left(node) - 1e-6  # Solr adds this.
        return {"feature": node["split"], "threshold": threshold, "left": left, "right": right}

    model = {
        "class": "org.apache.solr.ltr.model.MultipleAdditiveTreesModel",
        "features": [{"name": f"f{at}"} for at in range(WIDTH)],
        "params": {"trees": [{"weight": 1, "root": split(root)} for root in dumped()]},
    }
    return json.dumps(model).encode()


def onnx_file(name: str) -> Path:
    return kept(f"{name.partition(',')[0]}.onnx", partial(as_onnx, name))


def imported() -> list[tuple[str, str, Path]]:
    return [
        (XGBOOST, "JSON dump", kept("dump.json", lambda: json.dumps(dumped()).encode())),
        (XGBOOST, "RankLib", kept("ranklib.txt", as_ranklib)),
        (XGBOOST, "Solr", kept("solr.json", as_solr)),
        *((name, "ONNX", onnx_file(name)) for name in (XGBOOST, LIGHTGBM, CATBOOST)),
    ]


def against_native(name: str, form: str, path: Path) -> dict[str, object]:
    x, original, model = documents(1000), shortlist.load(native(name)), shortlist.load(path)
    differences = model.score(x) - original.score(x)
    check(differences, np.full(len(x), np.median(differences)), 2e-5)  # But for a constant.
    seconds = race({"ours": lambda: model.score(x), "native": lambda: original.score(x)}, 21, 0.01)
    return {
        "trees": name,
        "read from": form,
        "docs/s": len(x) / seconds["ours"],
        "to native": seconds["native"] / seconds["ours"],
    }


def fitted(name: str) -> tuple[Any, Path]:
    def fit() -> bytes:
        from sklearn import ensemble

        kind, options = ESTIMATORS[name]
        return pickle.dumps(getattr(ensemble, kind)(random_state=0, **options).fit(*training_set()))

    def export() -> bytes:
        from skl2onnx import to_onnx

        return to_onnx(estimator, documents(1)).SerializeToString()

    estimator = pickle.loads(kept(f"{name}.pickle", fit).read_bytes())
    return estimator, kept(f"{name}.onnx", export)


def against_peers(name: str, rows: int) -> dict[str, object]:
    estimator, path = fitted(name) if name in ESTIMATORS else (None, onnx_file(name))
    x, run = documents(rows), open_session(path.read_bytes())
    model = shortlist.load(path if estimator is None else estimator)
    feed = {"features" if name == CATBOOST else "input" if estimator is None else "X": x}
    rivals = {"Shortlist": lambda: model.score(x), "onnxruntime": lambda: run(None, feed)[0]}
    if estimator is not None:
        rivals["scikit-learn"] = lambda: estimator.predict(x)
    check(model.score(x), list(rivals.values())[-1](), 2e-5)
    speeds = {rival: rows / seconds for rival, seconds in race(rivals, 7, 0.02).items()}
    ours = speeds.pop("Shortlist")
    return {"model": name, "Shortlist": ours, **speeds, "ratio": ours / max(speeds.values())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["native", "peers"])
    parser.add_argument("--rows", type=int, default=1000, help="in a call of the part 'peers'")
    options = parser.parse_args()
    pin()
    threadpool_limits(1)
    if "native" in options.parts:
        report("imports_native", [against_native(*case) for case in imported()])
    if "peers" in options.parts:
        names = [XGBOOST, LIGHTGBM, CATBOOST, *ESTIMATORS]
        report("imports_peers", [against_peers(name, options.rows) for name in names])


if __name__ == "__main__":
    main()
