"""Rounds leaves to integers of as few planes as keep every score within the error budget."""

import heapq
from collections.abc import Sequence

import numpy as np

from shortlist.inputs.frame import Array
from shortlist.runtime.kernels.summing import MOST_PLANES, PLANE_BITS, Layer

_FEWEST_PLANES = 3


def round_leaves(
    groups: Sequence[Array], output: int, budget: float
) -> tuple[list[list[Layer]], float]:
    """The layers of each group, and the worst error of their sum.

    A group is a float64 array of shape (trees, leaves), with a zero in every row. Planes go, one at
    a time, to the group that errs most. So a few huge leaves cost only their own group extra work.
    """
    typical = sum(float(np.median(np.abs(g[g != 0]))) * len(g) for g in groups if g.any())
    budget *= min(1.0, typical)  # A model whose scores are all tiny must still rank rightly.
    planes = [_FEWEST_PLANES] * len(groups)
    rounded = [_layers(leaves, output, _FEWEST_PLANES) for leaves in groups]
    worst = [(-error, index) for index, (_, error) in enumerate(rounded)]
    heapq.heapify(worst)
    while sum(error for _, error in rounded) > budget:
        _, index = heapq.heappop(worst)
        planes[index] += 1
        rounded[index] = _layers(groups[index], output, planes[index])
        heapq.heappush(worst, (-rounded[index][1], index))
    return [layers for layers, _ in rounded], sum(error for _, error in rounded)


def _layers(leaves: Array, output: int, planes: int) -> tuple[list[Layer], float]:
    layers: list[Layer] = []
    for done in range(0, planes, MOST_PLANES):
        own = min(MOST_PLANES, planes - done)
        unit = float(np.ptp(leaves, axis=1).max()) / (2 ** (PLANE_BITS * own) - 2)
        if unit < np.finfo(np.float64).tiny:
            return layers, 0.0
        whole = np.rint(leaves / unit)
        lowest = whole.min(axis=1, keepdims=True)
        layers.append(
            Layer(output, own, unit, -int(lowest.sum()), (whole - lowest).astype(np.uint32))
        )
        leaves = leaves - whole * unit
    return layers, float(np.abs(leaves).max(axis=1).sum())
