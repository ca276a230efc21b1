"""From raw scores to the objective's own prediction."""

from collections.abc import Callable

import numpy as np

from shortlist.inputs.frame import Array
from shortlist.runtime.trees.settings import Transform


def _exp(raw: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.exp(raw)


def _softmax(raw: Array) -> Array:
    powers: Array = np.exp(raw - raw.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)  # type: ignore[no-any-return]


def _expectiles(raw: Array) -> Array:
    return np.cumsum(np.column_stack([raw[:, 0], 1e-6 + np.logaddexp(0, raw[:, 1:])]), axis=-1)


_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "identity": lambda raw: raw,
    "sigmoid": lambda raw: 1 / (1 + _exp(-raw)),
    "softmax": _softmax,
    "exp": _exp,
    "softplus": lambda raw: np.logaddexp(0, raw),
    "signed_square": lambda raw: raw * np.abs(raw),
    "uncertainty": lambda raw: np.column_stack([raw[:, 0], _exp(2 * raw[:, 1])]),
    "step": lambda raw: (raw > 0).astype(np.float64),
    "expm1": lambda raw: _exp(raw) - 1,
    "sorted": np.sort,
    "expectiles": _expectiles,
}


def predict(transform: Transform, raw: Array) -> Array:
    """Both have shape (rows, outputs)."""
    return _FUNCTIONS[transform.function](raw if transform.slope == 1 else raw * transform.slope)
