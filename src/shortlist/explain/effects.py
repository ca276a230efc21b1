"""How an input's SHAP value follows its own value, laid out for the page."""

from dataclasses import dataclass

import numpy as np

from shortlist.explain.findings import Reason, cell_text, importance, largest
from shortlist.explain.study import Study
from shortlist.files.convert import as_text
from shortlist.inputs.frame import Array, Arrow
from shortlist.pages.axes import Axis, even_ticks

WIDTH, HEIGHT = 440, 240
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 402, 10, 196
_DOTS, _STRETCHES, _CATEGORIES = 400, 25, 8


@dataclass(frozen=True)
class Curve:
    x: Axis
    y: Axis
    dots: list[tuple[float, float]]
    """Some of the rows."""
    line: list[tuple[float, float]]
    """The mean over each stretch of values."""


@dataclass(frozen=True)
class Effect:
    name: str
    curve: Curve | None = None
    categories: list[Reason] | None = None
    """The mean of each of the commonest, whose one value is its share of the rows."""
    missing: tuple[float, float] | None = None
    """The share of rows that lack a value, and their mean."""


def effects(study: Study, most: int) -> list[Effect]:
    """Of the most important inputs whose values the file holds."""
    held = np.array([column is not None for column in study.values])
    return [_effect(study, at, study.values[at]) for at in largest(importance(study) * held, most)]


def _effect(study: Study, at: int, column: Arrow) -> Effect:
    spec, amounts = study.inputs[at], study.contributions[study.sampled, at]
    column = column.filter(study.sampled)
    if spec.dtype == "category":
        return Effect(spec.name, categories=_by_category(column, amounts))
    numbers = column.cast("float64", safe=False).to_numpy(zero_copy_only=False)
    absent, finite = np.isnan(numbers), np.abs(numbers) < 1e300
    missing = (absent.mean(), amounts[absent].mean()) if absent.any() else None
    curve = _curve(spec.name, numbers[finite], amounts[finite]) if finite.any() else None
    return Effect(spec.name, curve, missing=missing)


def _by_category(column: Arrow, amounts: Array) -> list[Reason]:
    encoded = as_text(column).dictionary_encode(null_encoding="encode")
    codes = encoded.indices.to_numpy()
    counts = np.bincount(codes)
    means = np.bincount(codes, amounts) / counts
    return [
        Reason(
            cell_text(encoded.dictionary[code].as_py()),
            means[code],
            (f"{counts[code] / len(codes):.1%}",),
        )
        for code in sorted(largest(counts, _CATEGORIES), key=lambda code: -means[code])
    ]


def _curve(name: str, numbers: Array, amounts: Array) -> Curve:
    """The farthest hundredth at either end may be left out, or a long tail would fill the chart."""
    low, high = np.quantile(numbers, [0.01, 0.99], method="nearest")
    ticks = even_ticks(*((low, high) if high > low else (numbers.min(), numbers.max())), 5)
    shown = (numbers >= min(low, ticks[0])) & (numbers <= max(high, ticks[-1]))
    numbers, amounts = numbers[shown], amounts[shown]
    x = Axis(cell_text(name), ticks, _LEFT, _RIGHT)
    edges = np.quantile(numbers, np.linspace(0, 1, _STRETCHES + 1), method="nearest")
    # A value that many rows share is a stretch by itself.
    stretches = np.searchsorted(edges, numbers) + np.searchsorted(edges[1:-1], numbers, "right")
    members = [stretches == stretch for stretch in np.unique(stretches)]
    line = [(numbers[own].mean(), amounts[own].mean()) for own in members]
    step = -(-len(numbers) // _DOTS)
    dots = list(zip(numbers[::step].tolist(), amounts[::step].tolist(), strict=True))
    heights = [0, *(height for _, height in dots + line)]
    y = Axis("SHAP value", even_ticks(min(heights), max(heights), 5), _BOTTOM, _TOP)
    return Curve(x, y, *([(x.place(a), y.place(b)) for a, b in own] for own in (dots, line)))
