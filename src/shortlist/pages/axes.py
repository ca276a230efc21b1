"""The axes of a chart: values in, positions on an SVG canvas out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Axis:
    title: str
    ticks: Sequence[float]
    start: int
    end: int
    logarithmic: bool = False

    def place(self, value: float) -> float:
        scale = math.log if self.logarithmic else float
        low, high = scale(self.ticks[0]), scale(self.ticks[-1])
        return round(self.start + (scale(value) - low) / (high - low) * (self.end - self.start), 1)


def even_ticks(lowest: float, highest: float, most: int) -> list[float]:
    """Round numbers from at most `lowest` to at least `highest`, in about `most` steps."""
    if highest == lowest:
        highest += abs(lowest) or 1
    rough = (highest - lowest) / most
    decade = 10.0 ** math.floor(math.log10(rough))
    step = next(factor * decade for factor in (1, 2, 5, 10) if factor * decade >= rough)
    return [
        index * step for index in range(math.floor(lowest / step), math.ceil(highest / step) + 1)
    ]
