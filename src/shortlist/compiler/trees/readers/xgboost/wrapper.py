"""What XGBoost's scikit-learn wrapper does differently from a Booster when it predicts."""

import json
import math
from typing import Any

from shortlist.compiler.trees.readers.checks import expect
from shortlist.compiler.trees.readers.xgboost.nodes import Entry
from shortlist.errors import ModelError


def wrapper_options(learner: Entry) -> Entry | None:
    """None unless a wrapper saved the file. Before 2.0 it saved all its options."""
    saved = learner.get("attributes", {}).get("scikit_learn")
    return None if saved is None else dict(json.loads(saved))


def require_nan_as_missing(missing: Any) -> None:
    if missing is not None and not math.isnan(missing):
        raise ModelError(
            f"expected missing=nan, found missing={missing}, which the trees do not record; pass "
            "or save `model.get_booster()`, and give NaN in place of that value when scoring"
        )


def trees_to_best_iteration(learner: Entry, model: Entry, outputs: int) -> int:
    """Early stopping saves the trees after the best iteration too. Only a wrapper skips them."""
    count, sizes = len(model["trees"]), model["gbtree_model_param"]
    recorded = {**(wrapper_options(learner) or {}), **learner.get("attributes", {})}
    if "num_parallel_tree" not in sizes:  # Before 1.6, only this tells the size of an iteration.
        kept = outputs * int(recorded.get("best_ntree_limit") or count)
    elif "best_iteration" in recorded:
        best = int(recorded["best_iteration"])
        expect(best >= 0, "a best iteration that is not negative")
        step = outputs * int(sizes["num_parallel_tree"])
        starts = model.get("iteration_indptr", range(0, count + 1, step))
        kept = int(starts[min(best + 1, len(starts) - 1)])
    else:
        kept = count
    expect(kept >= 0, "iterations that end within the trees")
    return min(kept, count)
