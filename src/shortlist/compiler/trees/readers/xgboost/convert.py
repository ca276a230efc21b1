"""Turns the document that XGBoost's `save_model` writes into a forest."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from shortlist.compiler.trees.forest import Forest, Tree
from shortlist.compiler.trees.readers.assemble import assemble, linear_trees
from shortlist.compiler.trees.readers.checks import MAX_INPUTS, MAX_OUTPUTS, expect, limited
from shortlist.compiler.trees.readers.describe import inputs_of, outputs_of
from shortlist.compiler.trees.readers.xgboost import wrapper
from shortlist.compiler.trees.readers.xgboost.categories import codings_of
from shortlist.compiler.trees.readers.xgboost.fields import DOCUMENT, NEWEST, version_of, writer_of
from shortlist.compiler.trees.readers.xgboost.nodes import Entry, read_tree
from shortlist.compiler.trees.readers.xgboost.objective import bias_of, transform_of
from shortlist.errors import preview
from shortlist.inputs.frame import Array


def xgboost_forest(document: Mapping[str, Any], as_wrapper: bool | None = None) -> Forest:
    """`as_wrapper`: whether to predict as a wrapper would. By default, if one saved the file."""
    version = version_of(document)
    writer, learner = writer_of(version), document["learner"]
    booster, sizes = learner["gradient_booster"], learner["learner_model_param"]
    if booster["name"] not in ("gbtree", "dart", "gblinear"):
        raise writer.unknown(f"the booster {preview([booster['name']])}")
    objective = learner["objective"]["name"]
    transform = transform_of(objective, version)
    writer.check(document, DOCUMENT)
    if as_wrapper is None:
        options = wrapper.wrapper_options(learner)
        wrapper.require_nan_as_missing((options or {}).get("missing"))
        as_wrapper = options is not None

    outputs = max(1, int(sizes["num_class"]), int(sizes.get("num_target", 1)))
    limited(outputs, MAX_OUTPUTS, "outputs")
    width = limited(int(sizes["num_feature"]), MAX_INPUTS, "inputs")
    names = learner.get("feature_names") or [f"f{at}" for at in range(width)]
    expect(len(names) == width, "a name for each input")
    bias = np.broadcast_to(bias_of(sizes["base_score"], objective, version), outputs).copy()
    unchecked = ", newer than any that Shortlist was checked against" * (version[:2] > NEWEST)
    notes = {"saved by": writer.name + unchecked, "objective": objective}

    model = booster.get("gbtree", booster)["model"]
    if booster["name"] == "gblinear":
        tests, _ = assemble([])
        trees, intercept = read_linear(model["weights"], width, outputs)
        bias = bias[0] + intercept  # gblinear starts every output from the first base score.
    else:
        kept, stopping = _kept_trees(learner, model, outputs, as_wrapper)
        feeds = np.asarray(model["tree_info"], np.int64).tolist()
        parts = zip(model["trees"][:kept], feeds, _tree_weights(booster, model), strict=False)
        tests, trees = assemble([read_tree(*part, version) for part in parts])
        notes |= stopping
    codings, nameless = codings_of(learner, model, tests, names)
    return Forest(
        library="XGBoost",
        inputs=inputs_of(names, codings, "float32"),
        tests=tests,
        trees=trees,
        bias=bias,
        outputs=outputs_of(outputs),
        transform=transform,
        codings=codings,
        named=any(name not in (f"f{at}", str(at)) for at, name in enumerate(names)),
        absent="missing",
        notes=notes | nameless,
    )


def read_linear(weights: Any, width: int, outputs: int) -> tuple[tuple[Tree, ...], Array]:
    """gblinear's terms and intercepts. It has a row for each input, then one of intercepts."""
    rows = np.asarray(weights, np.float32).reshape(width + 1, outputs)
    terms = (linear_trees(range(width), rows[:-1, output], output) for output in range(outputs))
    return tuple(tree for own in terms for tree in own), rows[-1].astype(np.float64)


def _tree_weights(booster: Entry, model: Entry) -> list[float]:
    """Those of DART. Older releases put them beside the model, and newer ones in it."""
    count = len(model["trees"])
    weights = booster.get("weight_drop", model.get("weight_drop", ()))
    expect(
        len(weights) == count or (not len(weights) and booster["name"] != "dart"), "a weight a tree"
    )
    return list(np.asarray(weights, np.float32).tolist()) or [1.0] * count


def _kept_trees(
    learner: Entry, model: Entry, outputs: int, as_wrapper: bool
) -> tuple[int, dict[str, str]]:
    count = int(model["gbtree_model_param"]["num_trees"])
    expect(count == len(model["trees"]) == len(model["tree_info"]), f"{count} trees")
    kept = wrapper.trees_to_best_iteration(learner, model, outputs)
    if kept == count:
        return count, {}
    best = f"best_iteration {learner['attributes'].get('best_iteration', '')}"[:40]
    if as_wrapper:
        return kept, {"early stopping": f"scores with the first {kept} of {count} trees, to {best}"}
    note = f"scores with all {count} trees, as Booster.predict does; {best} ends at {kept}"
    return count, {"early stopping": note}
