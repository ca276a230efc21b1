"""Unpacks one wide input into named column ranges, so that each can have its own scope."""

from collections.abc import Mapping
from operator import index

import numpy as np
import onnx_ir as ir

from shortlist.compiler.network.source.embedding_tables import is_weight
from shortlist.compiler.network.source.graphs import NodeAdder, free_names
from shortlist.errors import InputError, preview

Ranges = Mapping[str, tuple[int, int]]
"""Each new input's first column, and the one after its last."""


def unpack_ranges(model: ir.Model, ranges: Ranges) -> str | None:
    """Columns that no range covers stay, in their order, under the packed input's name.

    The result is that name if they have gaps, so that no order of the inputs is the packed one.
    """
    graph = model.graph
    spans = {name: _span(name, bounds) for name, bounds in ranges.items()}
    packed, width = _packed(graph, max(span.stop for span in spans.values()))
    parts = {name: list(span) for name, span in spans.items()}
    uses = np.bincount(np.concatenate([*parts.values()]), minlength=width)
    if uses.max() > 1:
        twice = [name for name, span in spans.items() if int(uses.argmax()) in span]
        raise InputError(f"the ranges {preview(twice)} overlap at column {uses.argmax()}")
    rest = np.flatnonzero(uses == 0).tolist()
    taken = {value.name for value in graph.inputs if rest or value is not packed}
    if clash := taken & parts.keys():
        raise InputError(f"the model has an input {preview(clash)} already; rename the range")
    if rest:
        parts[str(packed.name)] = rest
    parts = dict(sorted(parts.items(), key=lambda part: part[1][0]))
    scattered = str(packed.name) if rest and rest[-1] - rest[0] >= len(rest) else None
    free_names(graph, parts)
    assert packed.shape is not None
    inputs = [
        ir.val(name, packed.dtype, ir.Shape([packed.shape[0], len(columns)]))
        for name, columns in parts.items()
    ]
    add, order = NodeAdder(graph, "packed"), np.argsort(np.concatenate([*parts.values()]))
    packed.replace_all_uses_with(add("Gather", add("Concat", *inputs, axis=1), order, axis=1))
    kept = [new for value in graph.inputs for new in (inputs if value is packed else [value])]
    graph.inputs.clear()
    graph.inputs.extend(kept)
    graph.sort()
    return scattered


def _span(name: str, bounds: tuple[int, int]) -> range:
    try:
        start, stop = (bounds.start, bounds.stop) if isinstance(bounds, range | slice) else bounds
        if 0 <= index(start) < index(stop):
            return range(start, stop)
    except (TypeError, ValueError):
        pass
    raise InputError(f"expected the range {name!r} as (start, stop), start < stop, found {bounds}")


def _packed(graph: ir.Graph, least: int) -> tuple[ir.Value, int]:
    found = [
        (value, width)
        for value in graph.inputs
        if value.shape is not None and len(value.shape) == 2 and not is_weight(value)
        if isinstance(width := value.shape[1], int) and width >= least
    ]
    if len(found) != 1:
        shapes = preview(f"{value.name} {value.shape}" for value in graph.inputs)
        raise InputError(
            f"ranges need exactly one input of shape (batch, {least} or more), found {shapes}"
        )
    return found[0]
