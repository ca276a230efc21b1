"""How alike two versions rank the same candidates."""

from dataclasses import dataclass

import numpy as np

from shortlist.inputs.frame import Array
from shortlist.results import Scores, best_first

TOP = 10


@dataclass(frozen=True)
class Agreement:
    gap: float
    """The mean absolute difference of the scores."""
    overlap: float | None = None
    """The share of one's best `TOP` that are the other's too; of its better half, if less."""
    correlation: float | None = None
    """Spearman's. Both are None if there is no order to compare. Outputs count equally."""


def compare(ours: Scores, theirs: Scores) -> Agreement:
    gap = _mean_gap(ours.values, theirs.values)
    left, right = _merits(ours), _merits(theirs)
    if len(left) == len(right) == 1:
        pairs = [(*left.values(), *right.values())]
    else:
        pairs = [(left[name], right[name]) for name in left if name in right]
    if not pairs or len(ours.values) < 2:
        return Agreement(gap)
    overlap, correlation = np.mean([(_overlap(*pair), _spearman(*pair)) for pair in pairs], axis=0)
    return Agreement(gap, overlap, correlation)


def _merits(scores: Scores) -> dict[str, Array]:
    """By output, numbers that sort as the ranking does. Candidates with no place tie as last."""
    rows = len(scores.values)
    if scores.order is not None:
        merits = np.zeros(rows)
        merits[scores.order] = np.arange(len(scores.order), 0, -1)
        return {"": merits}
    columns = scores.values.reshape(rows, len(scores.outputs)).T
    return dict(zip(scores.outputs, np.where(np.isnan(columns), -np.inf, columns), strict=True))


def _overlap(ours: Array, theirs: Array) -> float:
    top = min(TOP, len(ours) // 2)
    return len({*best_first(ours, top).tolist()} & {*best_first(theirs, top).tolist()}) / top


def _spearman(ours: Array, theirs: Array) -> float:
    """A version that ties all candidates agrees only with another that does."""
    left, right = _centred_ranks(ours), _centred_ranks(theirs)
    spreads = left @ left, right @ right
    if not all(spreads):
        return float(not any(spreads))
    return float(left @ right / np.sqrt(spreads[0] * spreads[1]))


def _centred_ranks(values: Array) -> Array:
    """Ties share the mean of their ranks."""
    _, groups, sizes = np.unique(values, return_inverse=True, return_counts=True)
    ranks: Array = (np.cumsum(sizes) - (sizes + len(values)) / 2)[groups]
    return ranks


def _mean_gap(ours: Array, theirs: Array) -> float:
    if ours.shape != theirs.shape:
        return 0.0
    both = np.isfinite(ours) & np.isfinite(theirs)
    return float(np.abs(ours[both] - theirs[both]).mean()) if both.any() else 0.0
