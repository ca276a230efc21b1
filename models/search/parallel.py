"""Trains on several workers with LightGBM, each of which holds whole queries.

CatBoost's distributed mode needs its command-line program as the worker, which neither its wheel
nor its conda package has.
"""

from pathlib import Path
from typing import Any

import lightgbm
import numpy as np

from shortlist.errors import InputError
from shortlist.recipes import workers

from .judgements import Judgements
from .params import Params

OBJECTIVES = {"pointwise": "regression", "pairwise": "lambdarank", "listwise": "rank_xendcg"}
TREES_PER_CHECKPOINT = 25
MODEL = "model.txt"


def fit_in_parallel(data: Judgements, params: Params, team: workers.Workers) -> lightgbm.Booster:
    """Its features are numbered, since LightGBM refuses some names."""
    with team.folder() as folder:
        (folder / "params.json").write_text(params.model_dump_json())
        for rank, shard in enumerate(shards(data, team.count)):
            parts = {"features": shard.features, "grades": shard.grades, "queries": shard.queries}
            np.savez(folder / f"{rank}.npz", **parts, scale=np.unique(data.grades))
        last = team.train("lightgbm.LightGBMTrainer", _work, folder)
        return lightgbm.Booster(model_file=last / MODEL)


def shards(data: Judgements, count: int) -> list[Judgements]:
    """The queries are dealt out in turn, so none is split and every shard is a fair sample."""
    queries, places = np.unique(data.queries, return_inverse=True)
    if len(queries) < count:
        raise InputError(f"cannot share {len(queries)} queries among {count} workers")
    return [data.take(places % count == rank) for rank in range(count)]


def _work(folder: Path) -> None:
    import ray.train
    from ray.train.lightgbm import get_network_params

    params = Params.model_validate_json((folder / "params.json").read_text())
    shard = np.load(folder / f"{ray.train.get_context().get_world_rank()}.npz")
    settings = _settings(params) | get_network_params()
    settings["num_threads"] = max(1, int(ray.get_runtime_context().get_assigned_resources()["CPU"]))
    labels = shard["grades"]
    if params.mode != "pointwise":
        # These objectives take each grade's place on the scale. The gain stays the grade.
        labels, settings["label_gain"] = (
            shard["scale"].searchsorted(labels),
            shard["scale"].tolist(),
        )
    sizes = np.unique(shard["queries"], return_counts=True)[1]
    last = workers.last_checkpoint()
    earlier = lightgbm.Booster(model_file=last / MODEL) if last else None
    done = earlier.current_iteration() if earlier else 0

    def checkpoint(step: Any) -> None:
        trees = step.iteration + 1
        if trees % TREES_PER_CHECKPOINT == 0 or trees == params.iterations:
            workers.report(lambda to: step.model.save_model(to / MODEL), trees=trees)

    if done < params.iterations:
        rows = lightgbm.Dataset(shard["features"], labels, group=sizes)
        lightgbm.train(
            settings, rows, params.iterations - done, init_model=earlier, callbacks=[checkpoint]
        )


def _settings(params: Params) -> dict[str, Any]:
    return {
        "objective": OBJECTIVES[params.mode],
        "max_depth": params.depth,
        "num_leaves": 2**params.depth,
        "learning_rate": params.learning_rate,
        "lambda_l2": params.l2,
        "seed": params.seed,
        # Random thresholds stand in for the noise that keeps CatBoost's trees from overfitting.
        "extra_trees": True,
        "tree_learner": "data",
        "pre_partition": True,
        "verbosity": -1,
    }
