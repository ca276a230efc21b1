"""The estimators that are made of `DecisionTree` objects: single trees, forests, boosting."""

from typing import Any

import numpy as np

from shortlist.compiler.trees.forest import Forest
from shortlist.compiler.trees.readers.assemble import NodeArrays, assemble
from shortlist.errors import ModelError
from shortlist.inputs.frame import Array
from shortlist.runtime.trees.settings import Transform

LIBRARY = "scikit-learn"


def read_bagged(model: Any) -> Forest:
    """The mean of the trees' values, or of their shares of each class."""
    is_classifier = hasattr(model, "classes_")
    if is_classifier and model.n_outputs_ > 1:
        raise ModelError("a classifier of several targets is not read; train one for each target")
    estimators = getattr(model, "estimators_", [model])
    trees = []
    for estimator in estimators:
        values = estimator.tree_.value.reshape(estimator.tree_.node_count, -1)
        if is_classifier:
            totals = values.sum(axis=1, keepdims=True)
            values = (values / np.where(totals, totals, 1))[:, int(values.shape[1] == 2) :]
        trees.append(_nodes(estimator, values / len(estimators)))
    return Forest(LIBRARY, (), *assemble(trees), np.zeros(trees[0].values.shape[1]))


def read_boosted(model: Any) -> Forest:
    start = model.init_
    constant = type(start).__name__.startswith("Dummy") and start.strategy != "stratified"
    if not constant and start != "zero":
        raise ModelError(
            f"it starts from the predictions of a {type(start).__name__}, which has no trees; "
            "train with the default `init`"
        )
    trees = [
        _nodes(estimator, estimator.tree_.value[:, 0] * model.learning_rate, output)
        for stage in model.estimators_
        for output, estimator in enumerate(stage)
    ]
    row = np.zeros((1, model.n_features_in_), np.float32)
    stages = [[estimator.predict(row)[0] for estimator in stage] for stage in model.estimators_]
    raw = getattr(model, "decision_function", model.predict)(row).ravel()
    bias = raw - model.learning_rate * np.sum(stages, axis=0)
    return Forest(LIBRARY, (), *assemble(trees), bias, transform=transform_of(model, len(bias)))


def transform_of(model: Any, outputs: int) -> Transform:
    if not hasattr(model, "classes_"):
        return Transform("exp" if model.loss in ("poisson", "gamma") else "identity")
    if outputs > 1:
        return Transform("softmax")
    return Transform("sigmoid", 2.0 if model.loss == "exponential" else 1.0)


def _nodes(estimator: Any, values: Array, output: int = 0) -> NodeArrays:
    if np.any(getattr(estimator, "is_categorical_", None)):
        raise ModelError(
            "`categorical_features` is read only in HistGradientBoosting; use that, or encode the "
            "categories as numbers"
        )
    tree = estimator.tree_
    # It compares float32 inputs with float64 thresholds, for which rounding down is exact.
    nearest = tree.threshold.astype(np.float32)
    return NodeArrays(
        feature=tree.feature,
        border=np.where(nearest > tree.threshold, np.nextafter(nearest, -np.inf), nearest),
        missing=np.asarray(getattr(tree, "missing_go_to_left", np.zeros(len(values)))) == 0,
        children=np.column_stack([tree.children_left, tree.children_right]),
        values=values,
        output=output,
        weights=tree.weighted_n_node_samples,
    )
