"""Rounds leaves to integers of as few planes as keep every score within the error budget."""

import heapq
from collections.abc import Sequence

import numpy as np

from shortlist.inputs.frame import Array
from shortlist.runtime.kernels.summing import MOST_PLANES, PLANE_BITS, WHOLE_BYTES, Layer

_FEWEST_BITS, _LAYER_BITS = 3 * PLANE_BITS, MOST_PLANES * PLANE_BITS


def round_leaves(
    groups: Sequence[Array], output: int, budget: float
) -> tuple[list[list[Layer]], float]:
    """The layers of each group, and the worst error of their sum.

    A group is a float64 array of shape (trees, leaves), with a zero in every row. Planes go, one at
    a time, to the group that errs most. So a few huge leaves cost only their own group extra work.
    """
    typical = sum(float(np.median(np.abs(g[g != 0]))) * len(g) for g in groups if g.any())
    budget *= min(1.0, typical)  # A model whose scores are all tiny must still rank rightly.
    bits = [_FEWEST_BITS] * len(groups)
    rounded = [_layers(leaves, output, _FEWEST_BITS) for leaves in groups]
    worst = [(-error, index) for index, (_, error) in enumerate(rounded)]
    heapq.heapify(worst)
    while sum(error for _, error in rounded) > budget:
        _, index = heapq.heappop(worst)
        bits[index] = _more(bits[index])
        rounded[index] = _layers(groups[index], output, bits[index])
        heapq.heappush(worst, (-rounded[index][1], index))
    return [layers for layers, _ in rounded], sum(error for _, error in rounded)


def _more(bits: int) -> int:
    """Three whole bytes come between three planes and four."""
    return WHOLE_BYTES if bits == _FEWEST_BITS else (bits // PLANE_BITS + 1) * PLANE_BITS


def _layers(leaves: Array, output: int, bits: int) -> tuple[list[Layer], float]:
    layers: list[Layer] = []
    for done in range(0, bits, _LAYER_BITS):
        own = min(_LAYER_BITS, bits - done)
        unit = float(np.ptp(leaves, axis=1).max()) / (2**own - 2)
        if unit < np.finfo(np.float64).tiny:
            return layers, 0.0
        whole = np.rint(leaves / unit)
        lowest = whole.min(axis=1, keepdims=True)
        layers.append(
            Layer(
                output,
                -(-own // PLANE_BITS),
                unit,
                -int(lowest.sum()),
                (whole - lowest).astype(np.uint32),
            )
        )
        leaves = leaves - whole * unit
    return layers, float(np.abs(leaves).max(axis=1).sum())
