"""The limits on a model, and how a reader says that one is damaged."""

import struct

import numpy as np
from numpy.typing import ArrayLike

from shortlist.errors import ModelError

MAX_FILE_BYTES = 1 << 32
MAX_INPUTS = 1 << 20
MAX_OUTPUTS = 1 << 14
MAX_OBLIVIOUS_DEPTH = 16
MAX_CELLS = 1 << 28
"""Of the tables that a reader computes, which can be far larger than the file."""
DAMAGE = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, struct.error)
"""Parsers index and convert what they are given on trust. This is how that fails."""


def expect(holds: object, what: str) -> None:
    """`read_forest` reports the failure as a damaged model, like any other that parsing raises."""
    if not holds:
        raise ValueError(f"expected {what}")


def finite(values: ArrayLike, what: str) -> None:
    if not np.isfinite(values).all():
        raise ModelError(
            f"expected finite numbers as the model's {what}, found NaN or infinity; training "
            "diverged, so check the labels and the learning rate"
        )


def limited(count: int, limit: int, what: str) -> int:
    expect(count >= 0, f"a number of {what}, found {count}")
    if count > limit:
        raise ModelError(f"expected at most {limit:,} {what}, found {count:,}; use a smaller model")
    return count


def unknown_objective(library: str, name: str) -> ModelError:
    return ModelError(
        f"the {library} objective {name[:80]!r} is not known, so neither is how its sums become "
        "predictions; upgrade Shortlist, or train with an objective that docs/trees.md lists"
    )


def require_fitted(fitted: bool) -> None:
    if not fitted:
        raise ModelError("the model is not trained; call `fit` or `load_model` first")
