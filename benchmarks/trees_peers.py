"""Other ways to score a LightGBM or XGBoost model, each on one thread and at its best settings."""

import ctypes
import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Rival = Callable[[], object]
Matrix = NDArray[np.float32]

# lleaves needs an older llvmlite than Shortlist does, so it compiles in an environment of its own.
_LLEAVES = [
    "uv",
    "run",
    "-q",
    "--isolated",
    "--no-project",
    "--with=lleaves",
    "--with=llvmlite<0.45",
]
_COMPILE = "import sys, lleaves; lleaves.Model(sys.argv[1]).compile(cache=sys.argv[2])"


def booster(path: Path) -> object:
    import lightgbm
    import xgboost

    if path.suffix == ".txt":
        return lightgbm.Booster(model_file=path)
    return xgboost.Booster({"nthread": 1}, model_file=path)


def trainer(path: Path, x: Matrix) -> Rival:
    model = booster(path)
    if path.suffix == ".txt":
        return lambda: model.predict(x, num_threads=1)
    return lambda: model.inplace_predict(x)


def onedal(path: Path, x: Matrix) -> Rival:
    import daal4py

    daal4py.daalinit(1)
    model = daal4py.mb.convert_model(booster(path)).daal_model_
    predictor = daal4py.gbt_regression_prediction(fptype="float")
    return lambda: predictor.compute(x, model).prediction


def tl2cgen(path: Path, x: Matrix) -> Rival:
    import tl2cgen
    import treelite

    library, lightgbm = path.with_suffix(".tl2cgen.so"), path.suffix == ".txt"
    x = x.astype(np.float64) if lightgbm else x
    if not library.exists():
        read = (
            treelite.frontend.load_lightgbm_model
            if lightgbm
            else treelite.frontend.load_xgboost_model
        )
        model, branches = read(path), path.with_suffix(".branches")
        tl2cgen.annotate_branch(model, tl2cgen.DMatrix(x), branches)
        options = {"parallel_comp": 16, "quantize": 1, "annotate_in": str(branches)}
        tl2cgen.export_lib(model, "gcc", library, options, nthread=1)
    predictor, matrix = tl2cgen.Predictor(library, nthread=1), tl2cgen.DMatrix(x)
    return lambda: predictor.predict(matrix)


def lleaves(path: Path, x: Matrix) -> Rival | None:
    """It reads only LightGBM, and has not compiled 500 trees of 255 leaves after 25 minutes."""
    if path.suffix != ".txt" or path.stat().st_size > 5e6:
        return None
    library, code = path.with_suffix(".lleaves.so"), path.with_suffix(".o")
    if not library.exists():
        subprocess.run([*_LLEAVES, "python", "-c", _COMPILE, path, code], check=True)
        subprocess.run(["gcc", "-shared", code, "-o", library], check=True)
    forest, wide, scores = (
        ctypes.CDLL(str(library)).forest_root,
        x.astype(np.float64),
        np.empty(len(x)),
    )

    def predict() -> object:
        scores[:] = 0
        forest(wide.ctypes, scores.ctypes, 0, len(x))
        return scores

    return predict


PEERS = {"trainer": trainer, "oneDAL": onedal, "tl2cgen": tl2cgen, "lleaves": lleaves}
