"""Turns the document that `Booster.save_model` writes into a forest."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from shortlist.compiler.trees.forest import Forest, Tests
from shortlist.compiler.trees.readers.checks import (
    MAX_INPUTS,
    MAX_OUTPUTS,
    expect,
    limited,
    unknown_objective,
)
from shortlist.compiler.trees.readers.describe import are_numbers, inputs_of, names_of, outputs_of
from shortlist.compiler.trees.readers.xgboost.nodes import Entry, read_trees
from shortlist.errors import ModelError, preview
from shortlist.inputs.frame import Array
from shortlist.runtime.trees.settings import Coding, Transform

_OBJECTIVES = {
    Transform(): (
        "reg:squarederror reg:linear reg:squaredlogerror reg:pseudohubererror reg:absoluteerror "
        "reg:quantileerror binary:logitraw rank:pairwise rank:ndcg rank:map"
    ),
    Transform("sigmoid"): "binary:logistic reg:logistic",
    Transform("softmax"): "multi:softprob multi:softmax",
    Transform("exp"): "count:poisson reg:gamma reg:tweedie survival:cox survival:aft",
    Transform("step"): "binary:hinge",
}
_TRANSFORMS = {name: t for t, names in _OBJECTIVES.items() for name in names.split()}
_LEAST_CHANCE = np.float32(1e-6)
"""XGBoost keeps a base score this far from 0 and 1. A constant label is saved as one of those."""


def xgboost_forest(document: Mapping[str, Any]) -> Forest:
    learner = document["learner"]
    booster, sizes = learner["gradient_booster"], learner["learner_model_param"]
    model = _model(booster)
    objective = learner["objective"]["name"]
    if objective not in _TRANSFORMS:
        raise unknown_objective("XGBoost", objective)
    outputs = max(1, int(sizes["num_class"]), int(sizes.get("num_target", 1)))
    limited(outputs, MAX_OUTPUTS, "outputs")
    width = limited(int(sizes["num_feature"]), MAX_INPUTS, "inputs")
    names = learner.get("feature_names") or [f"f{at}" for at in range(width)]
    expect(len(names) == width, "a name for each input")

    kept, stopping = _kept_trees(learner, model, outputs)
    weights = np.asarray(booster.get("weight_drop", np.ones(kept)), np.float32)[:kept].tolist()
    feeds = np.asarray(model["tree_info"], np.int64)[:kept].tolist()
    tests, trees = read_trees(model["trees"][:kept], feeds, weights)
    codings, nameless = _codings(learner, model, tests, names)
    return Forest(
        library="XGBoost",
        inputs=inputs_of(names, codings, "float32"),
        tests=tests,
        trees=trees,
        bias=np.broadcast_to(_bias(sizes["base_score"], _TRANSFORMS[objective]), outputs).copy(),
        outputs=outputs_of(outputs),
        transform=_TRANSFORMS[objective],
        codings=codings,
        named=any(name not in (f"f{at}", str(at)) for at, name in enumerate(names)),
        absent="missing",
        notes={"objective": objective, **stopping, **nameless},
    )


def _model(booster: Entry) -> Entry:
    if booster["name"] not in ("gbtree", "dart"):
        raise ModelError(
            f"the XGBoost booster {preview([booster['name']])} has no trees; train with "
            "booster='gbtree', or export the model to ONNX"
        )
    model: Entry = booster.get("gbtree", booster)["model"]
    count = int(model["gbtree_model_param"]["num_trees"])
    expect(count == len(model["trees"]) == len(model["tree_info"]), f"{count} trees")
    expect(booster["name"] != "dart" or len(booster["weight_drop"]) == count, "a weight a tree")
    return model


def _bias(base_score: str, transform: Transform) -> Array:
    """It is stored as a prediction, except for multiclass models."""
    score = np.array(base_score.strip("[]").split(","), np.float32)
    if transform.function == "sigmoid":
        # In float32, as XGBoost does: close to 1 its rounding is larger than the tolerance.
        score = -np.log(1 / np.clip(score, _LEAST_CHANCE, 1 - _LEAST_CHANCE) - 1)
    elif transform.function == "exp":
        score = np.log(score)
    return score.astype(np.float64)


def _kept_trees(learner: Entry, model: Entry, outputs: int) -> tuple[int, dict[str, str]]:
    """Early stopping saves the trees after the best iteration too."""
    count = len(model["trees"])
    best = learner.get("attributes", {}).get("best_iteration")
    if best is None:
        return count, {}
    step = outputs * int(model["gbtree_model_param"].get("num_parallel_tree", 1))
    starts = model.get("iteration_indptr", range(0, count + 1, step))
    expect(int(best) >= 0, "a best iteration that is not negative")
    kept = int(starts[min(int(best) + 1, len(starts) - 1)])
    expect(0 <= kept <= count, "iterations that end within the trees")
    note = f"scores with the first {kept} of {count} trees, up to best_iteration {int(best)}"
    return kept, {"early stopping": note} if kept < count else {}


def _codings(
    learner: Entry, model: Entry, tests: Tests, names: Sequence[str]
) -> tuple[tuple[Coding, ...], dict[str, str]]:
    categorical = {at for at, kind in enumerate(learner.get("feature_types", ())) if kind == "c"}
    categorical.update(tests.feature[list(tests.members)].tolist())
    encodings = dict(enumerate(model.get("cats", {}).get("enc", ())))
    levels = {at: _levels(encodings.get(at, {"values": ()})) for at in sorted(categorical)}
    codings = tuple(
        Coding(at, "floor", names_of(own or ()), are_numbers(own or ()))
        for at, own in levels.items()
    )
    nameless = preview(names[at] for at, own in levels.items() if not own)
    reason = "the model holds no names for them"
    if None in levels.values():
        reason = "XGBoost garbles names that are not ASCII as it saves"
    return codings, {"categories": f"give {nameless} as codes: {reason}"} if nameless else {}


def _levels(encoding: Entry) -> list[object] | None:
    """None if they are garbled: XGBoost cuts UTF-8 at character counts, and loses the end."""
    values = np.asarray(encoding["values"])
    if "offsets" not in encoding:
        return list(values.tolist())
    text = values.astype(np.uint8).tobytes()
    bounds = list(pairwise(map(int, encoding["offsets"])))
    expect(all(0 <= a <= b <= len(text) for a, b in bounds), "category names in order")
    return [text[a:b].decode() for a, b in bounds] if text.isascii() else None
