"""Computes CTRs from their counts, so that scoring only has to look them up."""

from collections.abc import Mapping, Sequence

import numpy as np

from shortlist.compiler.trees.readers.arrays import cut
from shortlist.compiler.trees.readers.catboost import saved
from shortlist.compiler.trees.readers.checks import MAX_CELLS, expect, limited
from shortlist.errors import ModelError
from shortlist.inputs.frame import Array

Tables = Mapping[saved.TableId, saved.Counts]


def check_tables(ctrs: Sequence[saved.Ctr], tables: Tables) -> None:
    if any(ctr.table not in tables for ctr in ctrs):
        raise ModelError(
            "the model splits on CTRs whose tables it lacks; save it as .cbm from a model "
            "trained without `final_ctr_computation_mode='Skip'`"
        )
    limited(sum(len(tables[ctr.table].keys) for ctr in ctrs), MAX_CELLS, "CTR values")


def lookup_table(ctrs: Sequence[saved.Ctr], tables: Tables) -> tuple[Array, Array]:
    """The keys and values of a `Combination`, for CTRs that share a projection."""
    own = {ctr.table: tables[ctr.table] for ctr in ctrs}
    keys, rows = np.unique(np.concatenate([t.keys for t in own.values()]), return_inverse=True)
    sizes = np.array([len(table.keys) for table in own.values()])
    rows_of = dict(zip(own, cut(rows, sizes), strict=True))
    limited(len(keys) * len(ctrs), MAX_CELLS, "CTR values")
    values = np.empty((len(keys) + 1, len(ctrs)), np.float32)
    for column, ctr in enumerate(ctrs):
        table = own[ctr.table]
        unseen_total = table.denominator if ctr.table.kind in saved.FREQUENCIES else 0
        values[:, column] = _value(ctr, 0, unseen_total)
        values[rows_of[ctr.table], column] = _value(ctr, *_good_and_total(ctr, table))
    return keys, values


def _good_and_total(ctr: saved.Ctr, table: saved.Counts) -> tuple[Array, Array | int]:
    kind, rows, border = ctr.table.kind, table.rows, ctr.target_border
    if kind in saved.FREQUENCIES:
        return rows[:, 0], table.denominator
    if kind in saved.TARGET_MEANS:
        return rows[:, 0], rows[:, 1]
    expect(0 <= border < rows.shape[1], "a CTR's target border to be among its classes")
    good = rows[:, border] if kind == "Buckets" else rows[:, border + 1 :].sum(axis=1)
    return good, rows.sum(axis=1)


def _value(ctr: saved.Ctr, good: Array | int, total: Array | int) -> Array:
    """Each step rounds to float32 as CatBoost's does, since borders lie just under exact values."""
    numerator = np.asarray(good, np.float32) + np.float32(ctr.prior_numerator)
    denominator = np.asarray(total, np.float32) + np.float32(ctr.prior_denominator)
    return (numerator / denominator + np.float32(ctr.shift)) * np.float32(ctr.scale)
