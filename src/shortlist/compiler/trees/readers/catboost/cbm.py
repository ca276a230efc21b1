"""Parses a `.cbm`: `CBM1`, one FlatBuffer for the model, then one for each CTR table.

Field numbers follow the order of the fields in CatBoost's `.fbs` schemas.
"""

import struct
from collections.abc import Iterator
from enum import IntEnum

import numpy as np

from shortlist.compiler.trees.forest import Tree
from shortlist.compiler.trees.readers.arrays import cut
from shortlist.compiler.trees.readers.catboost import saved
from shortlist.compiler.trees.readers.catboost.flat import BYTE, DOUBLE, FLOAT, INT, Record
from shortlist.compiler.trees.readers.checks import MAX_OBLIVIOUS_DEPTH, expect
from shortlist.compiler.trees.readers.fields import Writer
from shortlist.errors import ModelError, preview
from shortlist.inputs.frame import Array

MAGIC = b"CBM1"
_SLOT = np.dtype([("key", "<u8"), ("row", "<u4")])
_AS_TRUE = 2


class _Trees(IntEnum):
    DIMENSIONS = 0
    SPLITS = 1
    SIZES = 2
    CATEGORIES = 4
    NUMERICS = 5
    ONE_HOTS = 6
    CTRS = 7
    LEAVES = 8
    LEAF_WEIGHTS = 9
    STEPS = 10
    LEAF_OF_NODE = 11
    TEXTS = 12
    ESTIMATED = 13
    SCALE = 14
    BIAS = 15
    BIASES = 16
    EMBEDDINGS = 18


def parse_cbm(data: bytes) -> saved.SavedCatBoost:
    core, rest = _next_buffer(memoryview(data)[len(MAGIC) :])
    if (version := core.text(0)) != "FlabuffersModel_v1":  # Misspelt in every file.
        raise ModelError(f"unknown .cbm format {preview([version])}; save it with CatBoost 1.x")
    model = core.record(1)
    if model.records(_Trees.EMBEDDINGS):
        raise saved.unsupported_features("embedding")
    if model.records(_Trees.TEXTS) or model.records(_Trees.ESTIMATED):
        raise saved.unsupported_features("text")
    info = {record.text(0): record.text(1) for record in core.records(2)}
    writer = saved.writer_of(info)
    _check_fields(core, writer)
    ctrs = [_ctr(record) for record in model.records(_Trees.CTRS)]
    dimensions = model.number(_Trees.DIMENSIONS, INT)
    biases = model.array(_Trees.BIASES, "<f8")
    return saved.SavedCatBoost(
        numerics=[_numeric(record) for record in model.records(_Trees.NUMERICS)],
        categories=[
            saved.Feature(record.number(0, INT, -1), record.number(1, INT, -1), record.text(2))
            for record in model.records(_Trees.CATEGORIES)
        ],
        one_hots=[
            (record.number(0, INT, -1), value)
            for record in model.records(_Trees.ONE_HOTS)
            for value in record.array(1, "<i4").tolist()
        ],
        ctrs=ctrs,
        tables=dict(_tables(rest, writer)) if ctrs and len(core.array(3, "<u4")) else {},
        trees=_trees(model, dimensions),
        dimensions=dimensions,
        scale=model.number(_Trees.SCALE, DOUBLE, 1.0),
        bias=biases if len(biases) else np.array([model.number(_Trees.BIAS, DOUBLE)]),
        info=info,
    )


def _check_fields(core: Record, writer: Writer) -> None:
    """A FlatBuffer holds no names, so a new field shows only as a higher number."""
    model = core.record(1)
    _check_count(core, "TModelCore", 4, writer)
    _check_count(model, "TModelTrees", max(_Trees) + 1, writer)
    for record in model.records(_Trees.NUMERICS):
        _check_count(record, "TFloatFeature", 6, writer)
        if (treatment := record.number(5, BYTE)) > _AS_TRUE:
            raise writer.unknown(f"the treatment of NaN number {treatment}")
    for record in model.records(_Trees.CATEGORIES):
        _check_count(record, "TCatFeature", 4, writer)
    for record in model.records(_Trees.ONE_HOTS):
        _check_count(record, "TOneHotFeature", 3, writer)
    for record in model.records(_Trees.CTRS):
        base = record.record(0).record(0)
        _check_count(record, "TCtrFeature", 2, writer)
        _check_count(record.record(0), "TModelCtr", 6, writer)
        _check_count(base, "TModelCtrBase", 3, writer)
        _check_count(base.record(0), "TFeatureCombination", 3, writer)
        if (kind := base.number(1, BYTE)) >= len(saved.KINDS):
            raise writer.unknown(f"the type of CTR number {kind}")


def _check_count(record: Record, table: str, known: int, writer: Writer) -> None:
    if (count := record.field_count()) > known:
        raise writer.unknown(f"field number {count - 1} of {table}")


def _next_buffer(data: memoryview) -> tuple[Record, memoryview]:
    (size,) = struct.unpack_from("<I", data)
    expect(size <= len(data) - 4, f"{size:,} more bytes, found {len(data) - 4:,}")
    return Record.root(data[4 : 4 + size]), data[4 + size :]


def _numeric(record: Record) -> saved.Numeric:
    return saved.Numeric(
        index=record.number(1, INT, -1),
        column=record.number(2, INT, -1),
        name=record.text(4),
        borders=record.array(3, "<f4"),
        nan_is_high=bool(record.number(0, BYTE)) and record.number(5, BYTE) == _AS_TRUE,
    )


def _ctr(record: Record) -> saved.Ctr:
    ctr = record.record(0)
    return saved.Ctr(
        table=_table_id(ctr.record(0)),
        target_border=ctr.number(1, INT),
        prior_numerator=ctr.number(2, FLOAT),
        prior_denominator=ctr.number(3, FLOAT, 1.0),
        shift=ctr.number(4, FLOAT),
        scale=ctr.number(5, FLOAT, 1.0),
        borders=record.array(1, "<f4"),
    )


def _table_id(record: Record) -> saved.TableId:
    parts = record.record(0)
    projection = saved.Projection(
        categories=tuple(parts.array(0, "<i4").tolist()),
        borders=tuple(parts.array(1, "<i4,<f4").tolist()),
        one_hots=tuple(parts.array(2, "<i4,<i4").tolist()),
    )
    return saved.TableId(projection, saved.KINDS[record.number(1, BYTE)], record.number(2, INT))


def _tables(data: memoryview, writer: Writer) -> Iterator[tuple[saved.TableId, saved.Counts]]:
    (count,) = struct.unpack_from("<I", data)
    data = data[4:]
    for _ in range(count):
        record, data = _next_buffer(data)
        _check_count(record, "TCtrValueTable", 5, writer)
        table = _table_id(record.record(0))
        slots = record.array(1, np.uint8).view(_SLOT)
        slots = slots[slots["key"] != saved.EMPTY_KEY]
        blob = record.array(2, np.uint8)
        if table.kind in saved.TARGET_MEANS:
            rows = np.column_stack([blob.view("<f4")[::2], blob.view("<i4")[1::2]])
        else:
            width = record.number(4, INT) if table.kind in saved.TARGET_COUNTS else 1
            rows = blob.view("<i4").reshape(-1, width)
        expect(len(slots) <= len(rows), "a row of counts for each key")
        yield table, saved.Counts(slots["key"], rows[slots["row"]], record.number(3, INT))


def _trees(model: Record, dimensions: int) -> list[Tree]:
    sizes = model.array(_Trees.SIZES, "<i4").astype(np.int64)
    splits = model.array(_Trees.SPLITS, "<i4").astype(np.int64)
    leaves = model.array(_Trees.LEAVES, "<f8").reshape(-1, dimensions)
    weights = model.array(_Trees.LEAF_WEIGHTS, "<f8")
    if len(weights) != len(leaves):
        weights = np.zeros(len(leaves))  # Validation drops weights that are all zero.
    expect((sizes >= 0).all() and sizes.sum() == len(splits), "as many splits as the trees have")
    steps = model.array(_Trees.STEPS, "<u2,<u2").view("<u2").reshape(-1, 2)
    if len(steps):
        # A node that is nobody's leaf points past the end. Validation drops its value.
        rows = model.array(_Trees.LEAF_OF_NODE, "<u4") // dimensions
        expect(len(steps) == len(rows) == len(splits), "a step and a leaf for each node")
        expect((rows[~steps.all(axis=1)] < len(leaves)).all(), "a value for each leaf")
        rows = np.minimum(rows, len(leaves) - 1)
        parts = (cut(part, sizes) for part in (splits, steps, leaves[rows], weights[rows]))
        return list(map(_stepped, *parts))
    expect((sizes <= MAX_OBLIVIOUS_DEPTH).all(), f"depths of at most {MAX_OBLIVIOUS_DEPTH}")
    expect((1 << sizes).sum() == len(leaves), "as many leaves as the trees have")
    trees = zip(cut(splits, sizes), cut(leaves, 1 << sizes), cut(weights, 1 << sizes), strict=True)
    return [Tree(tests, values, leaf_weights=own) for tests, values, own in trees]


def _stepped(splits: Array, steps: Array, values: Array, weights: Array) -> Tree:
    """A row moves on by the node's left or right step, and a step of 0 ends at the node's value."""
    is_leaf = (steps[:, 0] | steps[:, 1]) == 0
    if is_leaf[0]:
        return Tree(splits[:0], values[:1], leaf_weights=weights[:1])
    reached = np.arange(len(steps))[:, None] + steps
    children = np.where((steps == 0) | is_leaf[reached], ~reached, reached)
    return Tree(splits, values, children, leaf_weights=weights)
