"""Finds the columns that the lists of `pandas_categorical` belong to.

The file has one list for each `category` column, in order, but does not say which columns those
were. They need not be the categorical features: an ordered column is trained on as a number, a
constant one is dropped, and an integer column can be declared categorical. So every placement that
fits the values seen in training is weighed, and a list is placed only if the best ones all agree.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shortlist.compiler.trees.readers.checks import MAX_CELLS, limited
from shortlist.compiler.trees.readers.describe import are_numbers
from shortlist.compiler.trees.readers.lightgbm.saved import SavedLightGBM
from shortlist.inputs.frame import Array


@dataclass(frozen=True)
class Placement:
    certain: Mapping[int, Sequence[object]]
    """The list of each column."""
    doubtful: Mapping[int, bool]
    """Columns that may have had a list, and whether that list may be of numbers."""


def place_levels(model: SavedLightGBM, categorical: Collection[int]) -> Placement:
    if not model.levels:
        return Placement({}, {})
    limited(len(model.levels) * len(model.names), MAX_CELLS // 16, "category lists times inputs")
    sizes = np.array([len(levels) for levels in model.levels])[:, None]
    fits = sizes >= [_fewest_levels(model, column) for column in range(len(model.names))]
    declared = np.isin(np.arange(len(model.names)), list(categorical))
    worth = np.where(fits, declared, -np.inf)
    totals = _best_before(worth) + worth + _best_before(worth[::-1, ::-1])[::-1, ::-1]
    if np.isfinite(totals.max()):
        possible = totals == totals.max()
    else:  # Trained on with other data, or edited.
        possible = np.broadcast_to(declared, worth.shape)

    owners = {int(row.argmax()): at for at, row in enumerate(possible) if row.sum() == 1}
    certain = {c: model.levels[at] for c, at in owners.items() if possible[:, c].sum() == 1}
    numeric = possible[[are_numbers(levels) for levels in model.levels]].any(axis=0)
    columns = np.flatnonzero(possible.any(axis=0)).tolist()
    return Placement(certain, {c: bool(numeric[c]) for c in columns if c not in certain})


def _fewest_levels(model: SavedLightGBM, column: int) -> float:
    """How long a list must be for the column's values to have been its codes."""
    seen = model.seen.get(column)
    if seen is None:
        return 0
    codes = seen.categorical or (seen.low >= 0 and seen.low % 1 == seen.high % 1 == 0)
    return seen.high + 1 if codes else np.inf


def _best_before(worth: Array) -> Array:
    """At [i, c]: the most that lists 0 to i - 1 can be worth in the columns left of c."""
    best = np.full(worth.shape, -np.inf)
    best[0] = 0
    for at in range(1, len(worth)):
        best[at, 1:] = np.maximum.accumulate(best[at - 1] + worth[at - 1])[:-1]
    return best
