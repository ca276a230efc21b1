"""Turns a scikit-learn estimator into a forest, and checks that against its own predictions."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from shortlist.compiler.trees.forest import Forest
from shortlist.compiler.trees.readers.checks import require_fitted
from shortlist.compiler.trees.readers.crosscheck import disagreement
from shortlist.compiler.trees.readers.describe import inputs_of, outputs_of
from shortlist.compiler.trees.readers.sklearn import classic, histogram
from shortlist.compiler.trees.readers.validate import validated
from shortlist.errors import ModelError
from shortlist.inputs.frame import Array

_READERS = {
    "DecisionTree": classic.read_bagged,
    "RandomForest": classic.read_bagged,
    "ExtraTrees": classic.read_bagged,
    "GradientBoosting": classic.read_boosted,
    "HistGradientBoosting": histogram.read_histogram,
}


def sklearn_forest(model: Any) -> Forest:
    classes = [kind.__name__ for kind in type(model).__mro__]
    families = (name.removesuffix("Regressor").removesuffix("Classifier") for name in classes)
    family = next((family for family in families if family in _READERS), None)
    if family is None:
        raise ModelError(
            f"of scikit-learn's models only these are read: {', '.join(_READERS)}; from a pipeline "
            "or a search pass the estimator inside it, and export any other to ONNX"
        )
    require_fitted(hasattr(model, "n_features_in_"))
    names = list(getattr(model, "feature_names_in_", ()))
    # It warns that the bare rows of these checks have no names.
    with warnings.catch_warnings(action="ignore"):
        forest = _READERS[family](model)
        numbered = [f"f{at}" for at in range(model.n_features_in_)]
        forest = replace(
            forest,
            inputs=inputs_of(names or numbered, forest.codings, forest.precision),
            outputs=outputs_of(len(forest.bias), getattr(model, "classes_", ())),
            named=bool(names),
            notes={"objective": type(model).__name__},
        )
        forest = validated(forest)
        predict = partial(_predictions, model, family == "HistGradientBoosting")
        difference = disagreement(forest, predict, _takes_nan(model))
    if difference:
        raise ModelError(
            f"its own predictions differ by {difference:.2g} from those of its trees as Shortlist "
            "reads them; upgrade Shortlist, or export the model to ONNX"
        )
    return forest


def _takes_nan(model: Any) -> bool:
    try:
        model.predict(np.full((1, model.n_features_in_), np.nan))
    except (ValueError, TypeError):
        return getattr(model, "is_categorical_", None) is not None
    return True


def _predictions(model: Any, is_histogram: bool, rows: Array) -> Array:
    if is_histogram:
        model, rows = histogram.on_codes(model, rows)
    if not hasattr(model, "classes_"):
        return np.asarray(model.predict(rows))
    chances = np.asarray(model.predict_proba(rows))
    return chances[:, 1] if chances.shape[1] == 2 else chances
