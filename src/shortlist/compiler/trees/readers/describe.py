"""The inputs, categories and outputs of a model, as every reader names them."""

import re
from collections.abc import Iterable, Sequence

from shortlist.errors import ModelError, preview, repeated
from shortlist.runtime.trees.settings import Coding
from shortlist.schema import DataType, Input


def inputs_of(
    names: Sequence[str], codings: Iterable[Coding], precision: DataType
) -> tuple[Input, ...]:
    coded = {coding.input for coding in codings}
    return tuple(
        Input(name, "category" if at in coded else precision) for at, name in enumerate(names)
    )


def names_of(levels: Iterable[object]) -> tuple[str, ...]:
    names = tuple(str(int(level) if isinstance(level, bool) else level) for level in levels)
    if twice := repeated(names):
        raise ModelError(
            "two categories of one column are both spelled "
            f"{preview(twice)}, as a number and a text "
            "can be; give the column one type and train again"
        )
    return names


def are_numbers(levels: Sequence[object]) -> bool:
    """Text such as "10" counts, because a CSV file delivers it as the number."""
    return bool(levels) and all(
        isinstance(level, int | float) or re.fullmatch(r"0|-?[1-9][0-9]{0,17}", str(level))
        for level in levels
    )


def outputs_of(count: int, labels: Iterable[object] = ()) -> tuple[str, ...]:
    """Named after the classes, if there is one for each output."""
    names = tuple(map(str, labels))
    if count > 1 and len(names) == len(set(names)) == count:
        return names
    return ("score",) if count == 1 else tuple(f"score_{at}" for at in range(count))
