"""Proves that no table sends the kernel, which checks no bounds, outside its memory."""

from collections.abc import Iterable

from shortlist.errors import ModelError
from shortlist.inputs.frame import Array
from shortlist.runtime.kernels.binning import MOST_BORDERS
from shortlist.runtime.kernels.indexing import COLUMN, FIRST
from shortlist.runtime.kernels.lookups import CHUNK, BinLookup
from shortlist.runtime.kernels.steps import GROUP, QUAD
from shortlist.runtime.kernels.summing import MOST_PLANES, PLANE_BITS, LinearLeaves
from shortlist.runtime.structures import is_array
from shortlist.runtime.trees.tables import Group, Tables
from shortlist.schema import Schema

MOST_COLUMNS = 1 << 20
MOST_LEAVES = 1 << 20


def validate(tables: Tables, schema: Schema) -> None:
    columns, inputs = tables.columns, len(schema.inputs)
    require(0 < columns <= MOST_COLUMNS, "the number of columns")
    require(is_array(tables.bias, "f8", len(schema.outputs)), "the bias")
    require(below(tables.linear_inputs, inputs), "the linear inputs")
    require(below((coding.input for coding in tables.codings), inputs), "the codings")
    for first, count in tables.stored.values():
        require(below((first, count, first + count), columns + 1), "the stored columns")
        require(count % CHUNK == 0, "the stored columns")
    for search in tables.searches:
        require(
            is_array(search.borders, "f8", None) and len(search.borders) <= MOST_BORDERS, "borders"
        )
        require(below([search.input], inputs) and below(search.columns, columns), "a search")
        require(below((search.zero_bin, *search.missing_bins), 256), "a search")
    for lookup in tables.lookups:
        _lookup(lookup, tables)
    for group in tables.groups:
        _group(group, tables)


def _lookup(lookup: BinLookup, tables: Tables) -> None:
    require(is_array(lookup.keys, "u8", None), "a lookup's keys")
    require(is_array(lookup.bins, "u1", len(lookup.keys) + 1, None), "a lookup's bins")
    ends = lookup.column, lookup.column + lookup.bins.shape[1]
    require(below(ends, tables.columns + 1), "a lookup's columns")
    require(below(lookup.codings, len(tables.codings)), "a lookup's categories")
    require(is_array(lookup.tests, "i4", None, 3), "a lookup's tests")
    require(within(lookup.tests[:, COLUMN], tables.columns), "a lookup's tests")


def _group(group: Group, tables: Tables) -> None:
    require(is_array(group.nodes, "i4", None, None, 3 if group.oblivious else 5), "a group's nodes")
    trees, nodes, _ = group.nodes.shape
    require(0 < trees <= GROUP and trees % QUAD == 0, "a group's size")
    require(0 < nodes < group.leaves <= MOST_LEAVES, "a group's leaves")
    require(not group.oblivious or (nodes <= 16 and group.leaves == 1 << nodes), "a group's depth")
    require(within(group.nodes[..., COLUMN], tables.columns), "a node's column")
    require(within(group.nodes[..., FIRST:], group.leaves), "a node's leaves")
    for layer in group.layers:
        require(is_array(layer.leaves, "u4", trees, group.leaves), "a layer's leaves")
        require(0 < layer.planes <= MOST_PLANES, "a layer's planes")
        require(within(layer.leaves, 1 << PLANE_BITS * layer.planes), "a layer's leaves")
        require(below([layer.output], len(tables.bias)), "a layer's output")
    if group.linear is not None:
        _linear(group.linear, trees, group.leaves, tables)


def _linear(linear: LinearLeaves, trees: int, leaves: int, tables: Tables) -> None:
    require(is_array(linear.values, "f8", trees, leaves, 2), "linear leaves")
    require(
        is_array(linear.inputs, "i8", None) and is_array(linear.starts, "i8", trees * leaves + 1),
        "terms",
    )
    require(is_array(linear.coefficients, "f8", len(linear.inputs)), "linear coefficients")
    require(within(linear.starts, len(linear.inputs) + 1), "linear terms")
    require(within(linear.inputs, len(tables.linear_inputs)), "linear inputs")
    require(below([linear.output], len(tables.bias)), "a linear output")


def below(numbers: Iterable[int], limit: int) -> bool:
    return all(0 <= number < limit for number in numbers)


def within(array: Array, limit: int) -> bool:
    return array.size == 0 or below((int(array.min()), int(array.max())), limit)


def require(holds: bool, what: str) -> None:
    if not holds:
        raise ModelError(f"the tree tables are corrupt at {what}; compile the model again")
