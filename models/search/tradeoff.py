"""What the first trees of a model give, and what they cost to serve."""

import tempfile
import timeit
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import shortlist

from .judgements import Judgements

POINTS, ROUNDS, CALLS = 8, 25, 8


@dataclass(frozen=True)
class Point:
    trees: int
    ndcg: float
    microseconds: float


def tradeoff(
    first_trees: Callable[[int], object],
    trees: int,
    held_out: Judgements,
    context: Sequence[str],
    candidates: int,
) -> list[Point]:
    """Halves the model again and again. Each size is compiled and scored as it would be served."""
    sizes = sorted({max(1, trees >> halvings) for halvings in range(POINTS)})
    with tempfile.TemporaryDirectory() as folder:
        bundles = (Path(folder, str(size)) for size in sizes)
        models = [
            shortlist.load(
                shortlist.compile(first_trees(size), bundle, names=held_out.names, context=context)
            )
            for size, bundle in zip(sizes, bundles, strict=True)
        ]
    quality = [held_out.ndcg(model.score(held_out.features)) for model in models]

    sent = [spec.name for spec in models[-1].schema.scoped("context") if spec.used]
    rows = held_out.features[np.arange(candidates) % len(held_out.grades)]
    values = {name: rows[0, held_out.names.index(name)] for name in sent}
    matrix = np.ascontiguousarray(rows[:, ~np.isin(held_out.names, sent)])
    costs = _microseconds([partial(model.score, matrix, context=values) for model in models])
    return list(map(Point, sizes, quality, costs))


def _microseconds(calls: Sequence[Callable[[], object]]) -> list[float]:
    """Medians. The calls take turns, so that a busy moment slows all of them alike."""
    rounds = [
        [timeit.repeat(call, repeat=CALLS, number=1) for call in calls] for _ in range(ROUNDS)
    ]
    return list(np.median(rounds, axis=(0, 2)) * 1e6)
