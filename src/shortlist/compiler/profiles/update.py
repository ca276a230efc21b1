"""Adds or replaces profiles in a bundle, without the source model and without redoing the rest."""

from os import PathLike
from pathlib import Path
from typing import cast

import numpy as np

from shortlist.compiler.profiles.builder import PieceEncoder, TableBuilder
from shortlist.compiler.profiles.source import open_keyed
from shortlist.errors import InputError
from shortlist.files import Options
from shortlist.files.parallel import Mapper
from shortlist.inputs.frame import Array, take
from shortlist.progress import progress
from shortlist.runtime.bundle import Bundle, read_bundle, staged, write_bundle
from shortlist.runtime.engine import StoredScope
from shortlist.runtime.profiles.table import ProfileTable, open_tables
from shortlist.schema import DataType, Input

COPY_BYTES = 1 << 24


def update(
    bundle: str | PathLike[str],
    output: str | PathLike[str],
    *,
    users: object = None,
    items: object = None,
    reading: Options | None = None,
    mapper: Mapper | None = None,
) -> Path:
    """Write to `output` a copy of `bundle` in which these profiles are added or replaced.

    The tables and options are as for `compile`.
    """
    if users is None and items is None:
        raise InputError("expected the profiles to add, found none; give --items, --users or both")
    built = read_bundle(Path(bundle))
    tables = open_tables(built)
    changes: dict[StoredScope, object] = {"user": users, "item": items}
    for scope, source in changes.items():
        if source is not None and scope not in tables:
            raise InputError(f"{bundle} has no table of {scope}s; compile it with --{scope}s")
    with staged(Path(output)) as folder:
        for scope, old in tables.items():
            step = _step(built, scope, old)
            builder, kept = TableBuilder(step, folder), np.ones(old.layout.count, bool)
            if changes[scope] is not None:
                for ids in builder.add(open_keyed(changes[scope], step.key, reading), mapper):
                    rows = old.index.find(ids)
                    kept[rows[rows >= 0]] = False
            _copy(old, np.flatnonzero(kept), builder)
            default = (
                None if old.default_row is None else old.tensors.take(np.array([old.default_row]))
            )
            built = builder.finish(isinstance(old.index.ids, np.ndarray), default)
        write_bundle(built, folder)
    return Path(output)


def _step(bundle: Bundle, scope: StoredScope, old: ProfileTable) -> PieceEncoder:
    attributes = tuple(
        Input(name, cast(DataType, array.dtype.name), array.shape[1:])
        for name, array in old.attributes.arrays.items()
    )
    return PieceEncoder(bundle, scope, getattr(bundle.schema, f"{scope}_key").column, attributes)


def _copy(old: ProfileTable, rows: Array, builder: TableBuilder) -> None:
    """The rows are checked on the way, so that damage never gets a fresh checksum."""
    step = max(1, COPY_BYTES * old.layout.count // old.layout.size)
    with progress("Copying the other rows", len(rows)) as advance:
        for start in range(0, len(rows), step):
            part = rows[start : start + step]
            ids = take(old.index.ids, part)
            builder.add_encoded(ids, old.tensors.take(part), old.attributes.take(part))
            advance(len(part))
