"""Finds versions that would read the same matrix differently."""

from collections.abc import Collection, Iterator
from itertools import accumulate

from shortlist.errors import preview
from shortlist.schema import Input, Schema, fold

Places = dict[str, int]


def reordering(old: Schema, new: Schema, provided: Collection[str]) -> str:
    """How a caller that goes by position would get other scores from `new` without an error.

    `provided` names the inputs that the server fills, which have no place in a caller's matrix.
    """
    for before, after in zip(_matrices(old, provided), _matrices(new, provided), strict=True):
        as_wide = sum(spec.width for spec in before) == sum(spec.width for spec in after)
        if as_wide and (moved := _moved(_columns(before), _columns(after))):
            return f"its inputs ({moved}) are in another order"
    outputs = ({name: at for at, name in enumerate(schema.outputs)} for schema in (old, new))
    moved = _moved(*outputs)
    return moved and f"its outputs ({moved}) are in another order"


def _matrices(schema: Schema, provided: Collection[str]) -> Iterator[list[Input]]:
    """The inputs in a matrix that comes with ids, with a context, and alone."""
    for scopes in ("candidate",), ("candidate", "item"), ("candidate", "item", "context", "user"):
        yield [s for s in schema.inputs if s.scope in scopes and s.name not in provided]


def _columns(inputs: list[Input]) -> Places:
    ends = accumulate(spec.width for spec in inputs)
    return {fold(spec.name): end - spec.width for spec, end in zip(inputs, ends, strict=True)}


def _moved(before: Places, after: Places) -> str:
    for name, column in before.items():
        if after.get(name, column) != column:
            return f"{preview([name])} moves from column {column} to {after[name]}"
    return ""
