"""From a forest to the kernel's tables and the schema that callers see."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shortlist.compiler.trees.columns import BinColumns
from shortlist.compiler.trees.forest import Forest
from shortlist.compiler.trees.groups import group_trees
from shortlist.compiler.trees.pieces import in_pieces
from shortlist.runtime.trees.tables import Tables
from shortlist.schema import Input, Schema

_EXAMPLES = 20
_SENTINEL = 1e30
"""Borders beyond this only set missing values apart, and say nothing about the data."""


def lower(
    forest: Forest, inputs: Sequence[Input], columns: BinColumns | None = None
) -> tuple[Tables, Schema]:
    """`inputs` are the forest's, with their scopes."""
    columns = columns or BinColumns(forest, [spec.scope for spec in inputs])
    linear = sorted({int(f) for tree in forest.trees if tree.linear for f in tree.linear.feature})
    grouped = group_trees(in_pieces(forest), columns.tests, linear)
    tables = Tables(
        columns=max(columns.count, 1),
        stored=columns.stored,
        searches=tuple(columns.searches),
        codings=forest.codings,
        lookups=tuple(columns.lookups),
        linear_inputs=tuple(linear),
        groups=grouped.groups,
        bias=grouped.bias,
        transform=forest.transform,
        precision=forest.precision,
        error_bound=grouped.error_bound,
        notes={
            "trainer": forest.library,
            **forest.notes,
            "trees": _size(forest),
        },
    )
    return tables, Schema(_described(inputs, tables), forest.outputs, forest.named, forest.absent)


def _size(forest: Forest) -> str:
    largest = max((len(tree.leaves) for tree in forest.trees), default=0)
    if largest == 1 and any(tree.linear for tree in forest.trees):
        return "none: the model is linear"
    return f"{len(forest.trees):,}, of up to {largest:,} leaves"


def _described(inputs: Sequence[Input], tables: Tables) -> tuple[Input, ...]:
    spans: dict[int, list[float]] = {index: [] for index in tables.linear_inputs}
    for search in tables.searches:
        ordinary = search.borders[np.abs(search.borders) < _SENTINEL]
        spans.setdefault(search.input, []).extend([*ordinary[:1].tolist(), *ordinary[-1:].tolist()])
    for lookup in tables.lookups:
        for coding in lookup.codings:
            spans.setdefault(tables.codings[coding].input, [])
    names = {coding.input: coding.names[:_EXAMPLES] for coding in tables.codings}
    return tuple(
        replace(
            spec,
            used=index in spans,
            span=(min(ends), max(ends)) if (ends := spans.get(index)) else None,
            examples=names.get(index) or spec.examples,
        )
        for index, spec in enumerate(inputs)
    )
