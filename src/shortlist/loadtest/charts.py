"""Lays out a line chart: values in, positions on an SVG canvas out."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from shortlist.pages.axes import Axis, even_ticks

WIDTH, HEIGHT = 920, 280
LEFT, RIGHT, TOP, BOTTOM = 64, 896, 12, 236

Points = Sequence[tuple[float, float | None]]
"""A value of None breaks the line."""


class Mark(NamedTuple):
    x: float
    y: float
    value: float


@dataclass(frozen=True)
class Chart:
    x: Axis
    y: Axis
    lines: Mapping[str, Sequence[Sequence[Mark]]]
    """The unbroken stretches of each line, by name."""
    limit: float | None


def chart(
    lines: Mapping[str, Points],
    x_title: str,
    y_title: str,
    logarithmic: bool = False,
    limit: float | None = None,
) -> Chart | None:
    """`limit` is drawn across as a rule. There is no chart without values."""
    xs = [x for points in lines.values() for x, _ in points]
    ys = [y for points in lines.values() for _, y in points if y is not None]
    if not ys:
        return None
    ys += [limit] if limit else []
    across = Axis(x_title, even_ticks(0, max(xs), 10), LEFT, RIGHT)
    ticks = _log_ticks(min(ys), max(ys)) if logarithmic else even_ticks(0, max(ys) * 1.05, 5)
    up = Axis(y_title, ticks, BOTTOM, TOP, logarithmic)
    stretches = {name: _stretches(points, across, up) for name, points in lines.items()}
    return Chart(across, up, stretches, limit)


def _stretches(points: Points, across: Axis, up: Axis) -> list[list[Mark]]:
    return [
        [Mark(across.place(x), up.place(y), y) for x, y in stretch if y is not None]
        for missing, stretch in groupby(points, lambda point: point[1] is None)
        if not missing
    ]


def _log_ticks(lowest: float, highest: float) -> list[float]:
    factors = (1, 2, 5) if highest < 500 * lowest else (1,)
    decades = range(math.floor(math.log10(lowest)) - 1, math.ceil(math.log10(highest)) + 2)
    ticks = [factor * 10.0**decade for decade in decades for factor in factors]
    first, last = max(t for t in ticks if t <= lowest), min(t for t in ticks if t > highest)
    return [tick for tick in ticks if first <= tick <= last]
