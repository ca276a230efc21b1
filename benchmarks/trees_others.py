"""LightGBM and XGBoost models against their trainers, oneDAL, tl2cgen and lleaves.

The first run compiles every model with tl2cgen and lleaves, which takes many minutes.
"""

import argparse
import time
from pathlib import Path

import shortlist
from benchmarks.harness import check, pin, race, report
from benchmarks.trees_peers import PEERS, trainer
from testkit.workloads import WORK, documents, training_set

# Regression models, because oneDAL refuses ranking objectives.
MODELS = {
    "LightGBM, 31 leaves": {"num_leaves": 31},
    "XGBoost, depth 5": {"max_depth": 5},
    "LightGBM, 255 leaves": {"num_leaves": 255, "min_data_in_leaf": 5},
    "XGBoost, depth 8": {"max_depth": 8},
}
LARGE = {"LightGBM, 1,023 leaves": {"num_leaves": 1023, "min_data_in_leaf": 2}}


def trained(name: str, trees: int = 500) -> Path:
    options = {**(MODELS | LARGE)[name], "learning_rate": 0.05, "seed": 0}
    lightgbm = name.startswith("LightGBM")
    stem = "".join(letter for letter in name.lower() if letter.isalnum())
    path = WORK / f"{stem}-{trees}.{'txt' if lightgbm else 'json'}"
    if not path.exists():
        WORK.mkdir(parents=True, exist_ok=True)
        if lightgbm:
            import lightgbm as lgb

            options |= {"verbose": -1, "feature_fraction": 0.25, "num_threads": 1}
            lgb.train(options, lgb.Dataset(*training_set()), trees).save_model(path)
        else:
            import xgboost as xgb

            options |= {"colsample_bytree": 0.25, "nthread": 1}
            xgb.train(options, xgb.DMatrix(*training_set()), trees).save_model(path)
    return path


def against_peers(name: str, peers: list[str]) -> dict[str, object]:
    path, x = trained(name), documents(1000)
    model, expected = shortlist.load(path), trainer(path, x)()
    rivals = {peer: call for peer in peers if (call := PEERS[peer](path, x))}
    rivals["Shortlist"] = lambda: model.score(x)
    for call in rivals.values():
        check(call(), expected, 2e-5)
    speeds = {rival: len(x) / seconds for rival, seconds in race(rivals).items()}
    ours = speeds.pop("Shortlist")
    return {
        "model": name,
        "Shortlist": ours,
        "to the fastest": ours / max(speeds.values()),
        **speeds,
    }


def against_trainer(name: str) -> dict[str, object]:
    path = trained(name, 100 if name in LARGE else 500)
    model, ratios = shortlist.load(path), {}
    for rows, dtype in (1, "float32"), (100, "float32"), (100_000, "float32"), (1000, "float64"):
        x = documents(rows).astype(dtype)
        theirs = trainer(path, x)
        check(model.score(x), theirs(), 2e-5)
        rivals = {"ours": lambda x=x: model.score(x), "theirs": theirs}
        seconds = race(rivals, rounds=1 if rows > 1000 else 7)
        ratios[f"{rows:,} x {dtype}"] = seconds["theirs"] / seconds["ours"]
    return {"model": name, **ratios}


def compiling(name: str) -> dict[str, object]:
    path, start = trained(name, 5000), time.perf_counter()
    shortlist.compile(path, WORK / "compiled")
    return {"5,000 trees": name, "seconds to compile": time.perf_counter() - start}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["peers", "trainer", "compile"])
    parser.add_argument("--peers", nargs="+", default=list(PEERS), choices=PEERS)
    options = parser.parse_args()
    pin()
    if "peers" in options.parts:
        report("trees_peers", [against_peers(name, options.peers) for name in MODELS])
    if "trainer" in options.parts:
        report("trees_trainer", [against_trainer(name) for name in MODELS | LARGE])
    if "compile" in options.parts:
        report("trees_compile", [compiling(name) for name in list(MODELS)[:2]])


if __name__ == "__main__":
    main()
