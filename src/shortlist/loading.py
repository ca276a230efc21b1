"""Opens whatever a user calls a model."""

import os
from dataclasses import replace
from os import PathLike
from pathlib import Path

from shortlist.compiler.names import GivenNames, read_names, renamed
from shortlist.errors import InputError
from shortlist.runtime.bundle import MANIFEST, Bundle, read_bundle
from shortlist.runtime.model import Model


def load(model: object, *, names: GivenNames = None) -> Model:
    """Open a bundle, or compile a model's file, folder or object without writing it.

    Args:
        names: Names for the columns of a model that was trained without any, in their order:
            a list, or the path of a feature map.
    """
    # Path.exists raises for a name that is too long or out of reach.
    if isinstance(model, str | PathLike) and os.path.exists(Path(model, MANIFEST)):  # noqa: PTH110
        return Model(_with_names(read_bundle(Path(model)), read_names(names)))
    from shortlist.compiler.building import build

    return Model(build(model, names=names))


def _with_names(bundle: Bundle, names: tuple[str, ...] | None) -> Bundle:
    schema = bundle.schema
    if names is None or names == tuple(spec.name for spec in schema.inputs):
        return bundle
    if bundle.kind != "trees" or bundle.tables:
        raise InputError("this bundle's inputs cannot be renamed; give the names to `compile`")
    if schema.positions != "exact":
        raise InputError("this bundle does not record all its columns; give the names to `compile`")
    inputs = renamed(schema.inputs, schema.named, names)
    return replace(bundle, schema=replace(schema, inputs=inputs, named=True))
