"""Models trained on real search data, with its skewed, repeated and missing values.

The data is LightGBM's lambdarank example and CatBoost's querywise test set, in the folder that
SHORTLIST_TEST_DATA names.
"""

import argparse
import os
from pathlib import Path

import catboost
import lightgbm
import numpy as np
import xgboost

import shortlist
from benchmarks.harness import check, pin, race, report
from benchmarks.trees_peers import Matrix, Rival, onedal, trainer
from testkit.workloads import WORK

MODELS = {"CatBoost, depth 6": "cbm", "LightGBM, 31 leaves": "txt", "XGBoost, depth 5": "json"}


def lambdarank(folder: Path) -> tuple[Matrix, Matrix]:
    """300 sparse features. An absent one is missing."""
    lines = (folder / "lightgbm_lambdarank/rank.train").read_text().splitlines()
    x = np.full((len(lines), 301), np.nan, np.float32)
    for row, line in zip(x, lines, strict=True):
        row[0], *cells = line.split()
        for index, value in (cell.split(":") for cell in cells):
            row[int(index)] = value
    return x[:, 1:].copy(), x[:, 0].copy()


def querywise(folder: Path) -> tuple[Matrix, Matrix]:
    """50 features, many of them flags."""
    lines = (folder / "catboost_querywise/train").read_text().splitlines()
    cells = np.array([line.split("\t") for line in lines])
    return cells[:, 5:].astype(np.float32), cells[:, 2].astype(np.float32)


def trained(data: str, suffix: str, x: Matrix, y: Matrix) -> Path:
    path = WORK / f"{data}.{suffix}"
    if not path.exists():
        WORK.mkdir(parents=True, exist_ok=True)
        if suffix == "cbm":
            quiet = {"verbose": False, "allow_writing_files": False}
            model = catboost.CatBoostRegressor(iterations=1000, depth=6, rsm=0.25, **quiet).fit(
                x, y
            )
        elif suffix == "txt":
            options = {"learning_rate": 0.05, "verbose": -1, "num_threads": 1}
            model = lightgbm.train(options, lightgbm.Dataset(x, y), 500)
        else:
            options = {"learning_rate": 0.05, "max_depth": 5, "nthread": 1}
            model = xgboost.train(options, xgboost.DMatrix(x, y), 500)
        model.save_model(path)
    return path


def peers(path: Path, x: Matrix) -> dict[str, Rival]:
    if path.suffix != ".cbm":
        return {"trainer": trainer(path, x), "oneDAL": onedal(path, x)}
    model, pool = catboost.CatBoost().load_model(path), catboost.Pool(x)
    return {"trainer": lambda: model.predict(pool, thread_count=1)}


def trial(path: Path, x: Matrix) -> dict[str, object]:
    model, rivals = shortlist.load(path), peers(path, x)
    for call in rivals.values():
        check(model.score(x), call(), 2e-5)
    seconds = race({**rivals, "Shortlist": lambda: model.score(x)}, rounds=5, seconds=0.03)
    speeds = {rival: len(x) / spent for rival, spent in seconds.items()}
    ours = speeds.pop("Shortlist")
    return {"Shortlist": ours, "to the fastest": ours / max(speeds.values()), **speeds}


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    cases = []
    for read in lambdarank, querywise:
        x, y = read(Path(os.environ["SHORTLIST_TEST_DATA"]))
        for name, suffix in MODELS.items():
            path = trained(read.__name__, suffix, x, y)
            cases.append(({"data": read.__name__, "model": name}, path, x[:1000].copy()))
    pin()
    report("trees_real", [names | trial(path, x) for names, path, x in cases])


if __name__ == "__main__":
    main()
