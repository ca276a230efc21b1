"""Turns a LightGBM model into a forest."""

from itertools import accumulate

import numpy as np

from shortlist.compiler.trees.forest import ZERO_BAND, Forest, Members, Tests, Tree
from shortlist.compiler.trees.readers.arrays import joined
from shortlist.compiler.trees.readers.checks import (
    MAX_INPUTS,
    MAX_OUTPUTS,
    expect,
    limited,
    unknown_objective,
)
from shortlist.compiler.trees.readers.describe import are_numbers, inputs_of, names_of, outputs_of
from shortlist.compiler.trees.readers.fields import fields
from shortlist.compiler.trees.readers.lightgbm.levels import place_levels
from shortlist.compiler.trees.readers.lightgbm.saved import (
    DEFAULT_LEFT,
    MISSING_TYPES,
    SavedLightGBM,
)
from shortlist.errors import ModelError, preview
from shortlist.runtime.trees.settings import Coding, Transform

_OBJECTIVES = {
    Transform(): (
        "regression regression_l1 huber fair quantile mape lambdarank rank_xendcg custom none"
    ),
    Transform("sigmoid"): "binary multiclassova cross_entropy xentropy",
    Transform("softmax"): "multiclass",
    Transform("exp"): "poisson gamma tweedie",
    Transform("softplus"): "cross_entropy_lambda xentlambda",
}
_FUNCTIONS = {name: t.function for t, names in _OBJECTIVES.items() for name in names.split()}


def lightgbm_forest(model: SavedLightGBM) -> Forest:
    limited(len(model.names), MAX_INPUTS, "inputs")
    outputs = limited(model.outputs, MAX_OUTPUTS, "outputs")
    expect(outputs and len(model.trees) % outputs == 0, "a tree per class in each iteration")
    starts = [0, *accumulate(len(tree.feature) for tree in model.trees)]
    tests = _tests(model, starts)
    trees = tuple(
        Tree(
            tests=np.arange(starts[at], starts[at + 1]),
            leaves=tree.leaves[:, None],
            children=tree.children if len(tree.children) else None,
            output=at % outputs,
            linear=tree.linear,
            leaf_weights=tree.leaf_counts,
        )
        for at, tree in enumerate(model.trees)
    )
    codings, notes = _codings(model, tests)
    return Forest(
        library="LightGBM",
        inputs=inputs_of(model.names, codings, "float64"),
        tests=tests,
        trees=trees,
        bias=np.zeros(outputs),
        outputs=outputs_of(outputs),
        transform=_transform(model),
        precision="float64",
        codings=codings,
        named=any(name not in (f"Column_{at}", str(at)) for at, name in enumerate(model.names)),
        notes={"objective": model.objective or "custom", **notes},
    )


def _tests(model: SavedLightGBM, starts: list[int]) -> Tests:
    threshold = joined((tree.threshold for tree in model.trees), np.float64)
    decision = joined(tree.decision for tree in model.trees)
    kind = decision >> 2
    if (unknown := (kind < 0) | (kind >= len(MISSING_TYPES))).any():
        raise model.writer.unknown(f"the decision_type {decision[unknown][0]}")
    # A value in the zero band counts as 0, so a threshold inside it moves to the band's edge.
    edge = np.where(threshold < 0, np.nextafter(-ZERO_BAND, -1), ZERO_BAND)
    nan_is_zero = kind == MISSING_TYPES.index("None")
    return Tests(
        feature=joined(tree.feature for tree in model.trees),
        border=np.where(np.abs(threshold) <= ZERO_BAND, edge, threshold),
        missing=np.where(nan_is_zero, threshold < 0, decision & DEFAULT_LEFT == 0),
        zero_is_missing=kind == MISSING_TYPES.index("Zero"),
        members={
            start + node: Members(codes, False)
            for start, tree in zip(starts, model.trees, strict=False)
            for node, codes in tree.members.items()
        },
    )


def _transform(model: SavedLightGBM) -> Transform:
    name, *words = model.objective.split() or ["custom"]
    if name not in _FUNCTIONS:
        raise unknown_objective("LightGBM", name)
    options = {key: value for key, _, value in (word.partition(":") for word in words)}
    model.writer.check_keys(options, fields("sigmoid num_class sqrt"), "the objective")
    slope = float(options["sigmoid"]) if name in ("binary", "multiclassova") else 1.0
    if model.averaged and model.trees:
        slope /= len(model.trees) // model.outputs
    squared = "sqrt" in options and _FUNCTIONS[name] == "identity"
    return Transform("signed_square" if squared else _FUNCTIONS[name], slope)


def _codings(model: SavedLightGBM, tests: Tests) -> tuple[tuple[Coding, ...], dict[str, str]]:
    categorical = set(tests.feature[list(tests.members)].tolist())
    categorical.update(at for at, seen in model.seen.items() if seen.categorical)
    categorical.update(at for at in model.declared if at < len(model.names))
    placement = place_levels(model, categorical)
    codings = {at: Coding(at, "truncate") for at in categorical}
    for at, levels in placement.certain.items():
        codings[at] = Coding(at, "truncate", names_of(levels), are_numbers(levels))

    linear = [tree.linear.feature for tree in model.trees if tree.linear]
    used = set(np.unique(joined([tests.feature, *linear])).tolist())
    doubtful = sorted(used.intersection(placement.doubtful))
    listed = preview(model.names[at] for at in doubtful)
    # Text in a column without names is refused when scored. Numbers would pass for codes.
    if any(placement.doubtful[at] for at in doubtful):
        raise ModelError(
            f"the model does not say which of {listed} were pandas categories, whose numbers "
            "stand for other codes; train on `.cat.codes`, or list every `category` column and "
            "no other in `categorical_feature`"
        )
    note = f"give {listed} as codes: the model does not say whose names it holds"
    return tuple(codings[at] for at in sorted(codings)), {"categories": note} if doubtful else {}
