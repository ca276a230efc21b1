"""The inputs and outputs of a model, as every reader names them."""

from collections.abc import Iterable, Sequence

from shortlist.runtime.trees.settings import Coding
from shortlist.schema import DataType, Input


def inputs_of(
    names: Sequence[str], codings: Iterable[Coding], precision: DataType
) -> tuple[Input, ...]:
    coded = {coding.input for coding in codings}
    return tuple(
        Input(name, "category" if at in coded else precision) for at, name in enumerate(names)
    )


def outputs_of(count: int, labels: Iterable[object] = ()) -> tuple[str, ...]:
    """Named after the classes, if there is one for each output."""
    names = tuple(map(str, labels))
    if count > 1 and len(names) == len(set(names)) == count:
        return names
    return ("score",) if count == 1 else tuple(f"score_{at}" for at in range(count))
