"""Compares a forest with the library that it was read from, where that library is at hand."""

from collections.abc import Callable

import numpy as np

from shortlist.compiler.trees.forest import Forest
from shortlist.compiler.trees.reference import reference_scores
from shortlist.compiler.trees.verify import hard_rows
from shortlist.inputs.frame import Array
from shortlist.runtime.trees.settings import MISSING_KEY
from shortlist.runtime.trees.transforms import predict

_ROWS = 64
_MOST_CELLS = 1 << 22
_TOLERANCE = 2e-5
"""Of the sum of the terms' sizes, because onnxruntime adds them in float32."""


def disagreement(forest: Forest, library: Callable[[Array], Array], takes_nan: bool) -> float:
    """The largest difference from the library's predictions that rounding does not explain.

    The rows lie on and beside the borders, and hold codes for categories.
    """
    values, keys = hard_rows(forest, max(1, min(_ROWS, _MOST_CELLS // len(forest.inputs))))
    values[np.isinf(values) if takes_nan else ~np.isfinite(values)] = 0
    coded = [coding.input for coding in forest.codings]
    keys[keys < 0] = MISSING_KEY
    values[:, coded] = np.where(keys[:, coded] < 0, np.nan, keys[:, coded])
    raw, sizes = reference_scores(forest, values, keys)
    expected = predict(forest.transform, raw)
    found = np.asarray(library(values.astype(forest.precision))).reshape(expected.shape)
    allowed = _TOLERANCE * np.maximum(1, sizes.max(axis=1, keepdims=True))
    growth = np.maximum(1, expected) if forest.transform.function == "exp" else 1
    difference = np.nan_to_num(np.abs(found - expected), nan=np.inf)
    return float(difference[difference > allowed * growth].max(initial=0))
