"""The generated search data and the CatBoost models that the tree trials share."""

from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

WORK = Path(__file__).parent.parent / "build" / "benchmarks"
"""Where generated data and trained models are kept between runs."""


def documents(rows: int, features: int = 136, seed: int = 1) -> NDArray[np.float32]:
    return np.random.default_rng(seed).standard_normal((rows, features), np.float32)


def grades(x: NDArray[np.float32]) -> NDArray[np.float64]:
    """Relevance from 0 to 4 that depends on every feature, some in pairs, and on chance."""
    rng = np.random.default_rng(0)
    weights = rng.normal(size=x.shape[1])
    signal = x @ weights + 2 * (x[:, :20] * x[:, 20:40]).sum(axis=1)
    noisy = signal / (signal.std() or 1) + 0.3 * rng.normal(size=len(x))
    return np.digitize(noisy, [0, 0.8, 1.5, 2.1]).astype(np.float64)


@cache
def training_set(features: int = 136) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
    x = documents(10_000, features, seed=0)
    return x, grades(x)


def catboost_model(trees: int = 1000, depth: int = 6, features: int = 136) -> Path:
    """Trained once, and kept. The default arguments give the reference model."""
    path = WORK / f"catboost-{trees}x{depth}x{features}.cbm"
    if not path.exists():
        import catboost

        x, y = training_set(features)
        model = catboost.CatBoostRegressor(
            iterations=trees, depth=depth, rsm=0.25, verbose=False, allow_writing_files=False
        )
        model.fit(catboost.Pool(x, y, feature_names=[f"f{i}" for i in range(features)]))
        WORK.mkdir(parents=True, exist_ok=True)
        model.save_model(path)
    return path
