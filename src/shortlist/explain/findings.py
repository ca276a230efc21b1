"""What a study shows: the reasons for one row's lead, and the inputs that matter most."""

from dataclasses import dataclass

import numpy as np

from shortlist.explain.study import Study
from shortlist.inputs.frame import Array, Arrow

_LONGEST_TEXT = 40


@dataclass(frozen=True)
class Reason:
    """One input, or all the lesser ones together."""

    name: str
    amount: float
    values: tuple[str, ...] = ()
    """What the input was in each compared row."""


def headline(study: Study) -> str:
    names, scores = row_names(study), study.scores[list(study.pair)]
    if len(names) == 1:
        return f"R{names[0][1:]} scores {scores[0]:.5g}, against {study.expected:.5g} expected"
    if scores[0] == scores[1]:
        return f"R{names[0][1:]} ties with {names[1]} at {scores[0]:.5g}"
    lead = f"{scores[0] - scores[1]:.3g}: {scores[0]:.5g} against {scores[1]:.5g}"
    return f"R{names[0][1:]} beats {names[1]} by {lead}"


def row_names(study: Study) -> list[str]:
    ids = [f" (item {cell_text(study.ids[row])})" if study.ids else "" for row in study.pair]
    return [f"row {study.numbers[row]:,}{own}" for row, own in zip(study.pair, ids, strict=True)]


def lead_by_input(study: Study, most: int) -> list[Reason]:
    """The differences between the two rows' SHAP values, which add up to the lead."""
    better, *worse = study.contributions[list(study.pair)]
    amounts = better - sum(worse)
    chosen = largest(amounts, most)
    reasons = [
        Reason(study.inputs[at].name, amounts[at], _cells(study.values[at], study)) for at in chosen
    ]
    return reasons + _rest(amounts, chosen, ("",) * len(study.pair))


def importance(study: Study) -> Array:
    """Each input's mean absolute SHAP value."""
    means: Array = np.abs(study.contributions[study.sampled]).mean(axis=0)
    return means


def main_inputs(study: Study, most: int) -> list[Reason]:
    amounts = importance(study)
    chosen = largest(amounts, most)
    return [Reason(study.inputs[at].name, amounts[at]) for at in chosen] + _rest(
        amounts, chosen, ()
    )


def largest(amounts: Array, most: int) -> list[int]:
    return [int(at) for at in np.argsort(-np.abs(amounts), kind="stable")[:most] if amounts[at]]


def cell_text(value: object) -> str:
    """A cell of the user's, cut short, and with nothing that a terminal would obey."""
    if value is None or value != value:
        return "missing"
    text = f"{value:.6g}" if isinstance(value, float) else str(value)
    text = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text[:200])
    return text if len(text) <= _LONGEST_TEXT else f"{text[: _LONGEST_TEXT - 3]}..."


def _cells(column: Arrow | None, study: Study) -> tuple[str, ...]:
    return tuple(
        "stored" if column is None else cell_text(column[row].as_py()) for row in study.pair
    )


def _rest(amounts: Array, chosen: list[int], values: tuple[str, ...]) -> list[Reason]:
    rest = np.delete(amounts, chosen)
    count = np.count_nonzero(rest)
    name = "1 other input" if count == 1 else f"{count:,} other inputs"
    return [Reason(name, rest.sum(), values)] if count else []
