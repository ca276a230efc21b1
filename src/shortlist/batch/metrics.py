"""Ranking metrics. Each gives a value per group, which is NaN where it is not defined."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from shortlist.batch.groups import places
from shortlist.errors import InputError
from shortlist.inputs.frame import Array

Gain = Literal["linear", "exponential"]
Ties = Literal["average", "input", "worst"]
"""Equal scores count as the mean over all their orders, in input order, or worst first."""


class Ranked:
    """Rows sorted by group, in the order of `numpy.unique`, and then best score first."""

    def __init__(
        self,
        labels: ArrayLike,
        scores: ArrayLike,
        groups: ArrayLike,
        ties: Ties = "average",
        returned: Array | None = None,
    ) -> None:
        """A row that was not `returned` earns nothing. Give it a score below all the others."""
        labels, scores = np.asarray(labels, np.float64), np.asarray(scores, np.float64)
        names, groups = np.unique(groups, return_inverse=True)
        if not labels.shape == scores.shape == groups.shape or labels.ndim != 1:
            raise InputError("expected one label, one score and one group for each row")
        if np.isnan(scores).any() or not np.isfinite(labels).all():
            raise InputError("expected a number for every label and score, found NaN")
        order = np.lexsort((labels, -scores, groups) if ties == "worst" else (-scores, groups))
        self.count = len(names)
        self._labels, self._groups, scores = labels[order], groups[order], scores[order]
        self._places = places(self._groups)
        self._returned = True if returned is None else returned[order]
        starts = (self._places == 0) | (scores != np.roll(scores, 1)) | (ties != "average")
        self._ties = np.cumsum(starts) - 1
        self._tie_sizes = np.bincount(self._ties)[self._ties]

    def ndcg(self, k: int | None = None, gain: Gain = "linear") -> Array:
        """The gain is the label, or 2 ** label - 1. The discount is 1 / log2(1 + rank)."""
        lowest, highest = self._labels.min(initial=0), self._labels.max(initial=0)
        if lowest < 0 or (gain == "exponential" and highest > 1000):
            raise InputError(
                "NDCG takes labels from 0 (and up to 1000 with exponential gain), "
                f"found {lowest:g} to {highest:g}; rescale them"
            )
        gains = self._labels if gain == "linear" else np.exp2(self._labels) - 1
        discounts = (self._places < (k or np.inf)) / np.log2(self._places + 2)
        ideal = gains[np.lexsort((-gains, self._groups))]
        found = self._returned * self._tie_sum(gains) / self._tie_sizes
        return _ratio(self._sum(found * discounts), self._sum(ideal * discounts))

    def reciprocal_rank(self, relevant: float | None = None) -> Array:
        hits, tied, above, within = self._hits(relevant)
        # The chance that the first of r hits in a tie of n rows is at j: C(n-j-1, r-1) / C(n, r).
        rows = np.flatnonzero((above == 0) & (tied > 0) & (within + tied <= self._tie_sizes))
        n, r, j = self._tie_sizes[rows], tied[rows].astype(np.int64), within[rows]
        log_factorial = np.r_[0, np.cumsum(np.log(np.arange(1, n.max(initial=0) + 1)))]
        logs = log_factorial[[n - j - 1, n - r, n - j - r, n]]
        chances = np.zeros(len(hits))
        chances[rows] = r * np.exp(logs[0] + logs[1] - logs[2] - logs[3])
        return _ratio(self._sum(self._returned * chances / (self._places + 1)), self._sum(hits) > 0)

    def average_precision(self, relevant: float | None = None) -> Array:
        hits, tied, above, within = self._hits(relevant)
        # Given a hit at this place, the tie's other hits are spread evenly over its other places.
        so_far = above + 1 + within * (tied - 1) / np.maximum(self._tie_sizes - 1, 1)
        precision = tied / self._tie_sizes * so_far / (self._places + 1)
        return _ratio(self._sum(self._returned * precision), self._sum(hits))

    def auc(self, relevant: float | None = None) -> Array:
        """The share of pairs of a relevant row and another that are in the right order."""
        hits, tied, above, _ = self._hits(relevant)
        misses = 1 - hits
        return _ratio(self._sum(misses * (above + tied / 2)), self._sum(hits) * self._sum(misses))

    def sizes(self) -> Array:
        return np.bincount(self._groups, minlength=self.count)

    def _hits(self, relevant: float | None) -> tuple[Array, Array, Array, Array]:
        """Per row: whether it is relevant, the hits in and above its tie, and its place in it.

        A row is relevant from the label `relevant` up, or by default if its label is above 0.
        """
        hits = (self._labels > 0 if relevant is None else self._labels >= relevant).astype(float)
        before, rows, within = np.cumsum(hits) - hits, np.arange(len(hits)), places(self._ties)
        above = before[rows - within] - before[rows - self._places]
        return hits, self._tie_sum(hits), above, within

    def _tie_sum(self, values: Array) -> Array:
        sums: Array = np.bincount(self._ties, values)[self._ties]
        return sums

    def _sum(self, values: Array) -> Array:
        return np.bincount(self._groups, values, self.count)


def _ratio(top: Array, bottom: Array) -> Array:
    found: Array = np.divide(top, bottom, out=np.full(len(top), np.nan), where=bottom > 0)
    return found


def auc(labels: ArrayLike, scores: ArrayLike, relevant: float | None = None) -> float:
    """Over all rows as one group."""
    return mean(Ranked(labels, scores, np.zeros(np.shape(labels), np.int8)).auc(relevant))


def mean(values: Array, weights: Array | None = None) -> float:
    """Over the groups where the metric is defined."""
    known = ~np.isnan(values)
    if not known.any():
        return float("nan")
    return float(np.average(values[known], weights=None if weights is None else weights[known]))


@dataclass(frozen=True)
class Difference:
    """The mean of one model's values minus another's, with Student's paired 95% interval."""

    mean: float
    low: float
    high: float
    wins: int
    losses: int
    ties: int


def difference(values: Array, baseline: Array) -> Difference:
    gaps = values - baseline
    gaps = gaps[~np.isnan(gaps)]
    middle, count = mean(gaps), len(gaps)
    margin = _student(count - 1) * float(gaps.std(ddof=1)) / count**0.5 if count > 1 else np.nan
    wins, losses = int((gaps > 1e-12).sum()), int((gaps < -1e-12).sum())
    return Difference(middle, middle - margin, middle + margin, wins, losses, count - wins - losses)


def _student(degrees: int) -> float:
    """The 97.5th percentile of Student's t: a table, and then its series in 1 / degrees."""
    if degrees <= 5:
        return (12.706205, 4.302653, 3.182446, 2.776445, 2.570582)[degrees - 1]
    return float(np.polyval([1.589534, 2.555850, 2.822499, 2.372271, 1.959964], 1 / degrees))
