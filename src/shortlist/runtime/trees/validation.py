"""Proves that no table sends the kernel, which checks no bounds, outside its memory."""

from collections.abc import Iterable

import numpy as np

from shortlist.errors import ModelError
from shortlist.inputs.frame import Array
from shortlist.runtime.kernels.binning import MOST_BORDERS
from shortlist.runtime.kernels.indexing import COLUMN, FIRST
from shortlist.runtime.kernels.lookups import CHUNK, BinLookup
from shortlist.runtime.kernels.steps import GROUP, QUAD
from shortlist.runtime.kernels.summing import MOST_PLANES, PLANE_BITS, LinearLeaves
from shortlist.runtime.trees.tables import Group, Tables
from shortlist.schema import Schema

MOST_COLUMNS = 1 << 20
MOST_LEAVES = 1 << 20


def validate(tables: Tables, schema: Schema) -> None:
    columns, inputs = tables.columns, len(schema.inputs)
    _require(0 < columns <= MOST_COLUMNS, "the number of columns")
    _require(_is(tables.bias, "f8", len(schema.outputs)), "the bias")
    _require(_below(tables.linear_inputs, inputs), "the linear inputs")
    _require(_below((coding.input for coding in tables.codings), inputs), "the codings")
    for first, count in tables.stored.values():
        _require(_below((first, count, first + count), columns + 1), "the stored columns")
        _require(count % CHUNK == 0, "the stored columns")
    for search in tables.searches:
        _require(_is(search.borders, "f8", None) and len(search.borders) <= MOST_BORDERS, "borders")
        _require(_below([search.input], inputs) and _below(search.columns, columns), "a search")
        _require(_below((search.zero_bin, *search.missing_bins), 256), "a search")
    for lookup in tables.lookups:
        _lookup(lookup, tables)
    for group in tables.groups:
        _group(group, tables)


def _lookup(lookup: BinLookup, tables: Tables) -> None:
    _require(_is(lookup.keys, "u8", None), "a lookup's keys")
    _require(_is(lookup.bins, "u1", len(lookup.keys) + 1, None), "a lookup's bins")
    ends = lookup.column, lookup.column + lookup.bins.shape[1]
    _require(_below(ends, tables.columns + 1), "a lookup's columns")
    _require(_below(lookup.codings, len(tables.codings)), "a lookup's categories")
    _require(_is(lookup.tests, "i4", None, 3), "a lookup's tests")
    _require(_within(lookup.tests[:, COLUMN], tables.columns), "a lookup's tests")


def _group(group: Group, tables: Tables) -> None:
    _require(_is(group.nodes, "i4", None, None, 3 if group.oblivious else 5), "a group's nodes")
    trees, nodes, _ = group.nodes.shape
    _require(0 < trees <= GROUP and trees % QUAD == 0, "a group's size")
    _require(0 < nodes < group.leaves <= MOST_LEAVES, "a group's leaves")
    _require(not group.oblivious or (nodes <= 16 and group.leaves == 1 << nodes), "a group's depth")
    _require(_within(group.nodes[..., COLUMN], tables.columns), "a node's column")
    _require(_within(group.nodes[..., FIRST:], group.leaves), "a node's leaves")
    for layer in group.layers:
        _require(_is(layer.leaves, "u4", trees, group.leaves), "a layer's leaves")
        _require(0 < layer.planes <= MOST_PLANES, "a layer's planes")
        _require(_within(layer.leaves, 1 << PLANE_BITS * layer.planes), "a layer's leaves")
        _require(_below([layer.output], len(tables.bias)), "a layer's output")
    if group.linear is not None:
        _linear(group.linear, trees, group.leaves, tables)


def _linear(linear: LinearLeaves, trees: int, leaves: int, tables: Tables) -> None:
    _require(_is(linear.values, "f8", trees, leaves, 2), "linear leaves")
    _require(
        _is(linear.inputs, "i8", None) and _is(linear.starts, "i8", trees * leaves + 1), "terms"
    )
    _require(_is(linear.coefficients, "f8", len(linear.inputs)), "linear coefficients")
    _require(_within(linear.starts, len(linear.inputs) + 1), "linear terms")
    _require(_within(linear.inputs, len(tables.linear_inputs)), "linear inputs")
    _require(_below([linear.output], len(tables.bias)), "a linear output")


def _is(array: Array, dtype: str, *shape: int | None) -> bool:
    return (array.dtype, array.ndim) == (np.dtype(dtype), len(shape)) and all(
        wanted in (None, size) for wanted, size in zip(shape, array.shape, strict=True)
    )


def _below(numbers: Iterable[int], limit: int) -> bool:
    return all(0 <= number < limit for number in numbers)


def _within(array: Array, limit: int) -> bool:
    return array.size == 0 or _below((int(array.min()), int(array.max())), limit)


def _require(holds: bool, what: str) -> None:
    if not holds:
        raise ModelError(f"the tree tables are corrupt at {what}; compile the model again")
