"""Chooses the compiler for a model, and builds its bundle in memory."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shortlist import __version__
from shortlist.compiler.folders import model_in
from shortlist.compiler.names import GivenNames, read_names
from shortlist.compiler.network import is_network
from shortlist.compiler.profiles.roles import Roles
from shortlist.compiler.text import is_text_model
from shortlist.errors import InputError, preview
from shortlist.inputs.frame import Frame
from shortlist.runtime.bundle import Bundle

if TYPE_CHECKING:
    from shortlist.compiler.trees.forest import Forest


def build(
    model: object,
    roles: Roles | None = None,
    *,
    names: GivenNames = None,
    sample: Frame | None = None,
    **options: Any,
) -> Bundle:
    """The result is checked against the source. `options` are those of networks in `compile`."""
    roles, given = roles or Roles(), read_names(names)
    if options.get("int8") and sample is not None:
        options["sample"] = sample
    recorded: Sequence[str] = ()
    # Path.is_dir raises for a name that is too long or out of reach.
    if isinstance(model, str | PathLike) and os.path.isdir(model):  # noqa: PTH112
        found = model_in(Path(model))
        model, given, recorded = found.path, given or found.names, found.recorded_names

    notes: dict[str, str] = {}
    if is_network(model):
        forest, notes = (None, {}) if options else _onnx_trees(model, roles, given)
        if forest is None:
            bundle = _build_network(model, roles, given, options)
        else:
            bundle = _build_trees(forest, roles, recorded)
    elif options:
        raise InputError(f"{preview(options)} can be given only for an ONNX or PyTorch model")
    elif is_text_model(model):
        from shortlist.compiler.text.compile import compile_text

        bundle = compile_text(Path(str(model)), roles, given)
    else:
        from shortlist.compiler.trees.readers import read_forest

        bundle = _build_trees(read_forest(model, given), roles, recorded)
    if sample is not None:
        from shortlist.compiler.drift import with_reference

        bundle = with_reference(bundle, sample)
    return replace(bundle, provenance={**bundle.provenance, **notes, **_origin(model)})


def _onnx_trees(
    model: object, roles: Roles, names: Sequence[str] | None
) -> "tuple[Forest | None, dict[str, str]]":
    """The forest that an ONNX graph is or, if it has trees and is more than that, a note of why."""
    from shortlist.compiler.trees.readers import onnx, with_names

    if not onnx.has_trees(model):
        return None, {}
    from shortlist.compiler.trees.readers.onnx.graph import onnx_forest

    try:
        forest = with_names(onnx_forest(model), names)
        if not forest.named and (roles.users or roles.items or roles.context):
            raise onnx.UnsupportedGraphError("its columns need names to take scopes")
    except onnx.UnsupportedGraphError as reason:
        return None, {"not on the tree kernel": str(reason)}
    return forest, {}


def _build_trees(forest: "Forest", roles: Roles, recorded: Sequence[str]) -> Bundle:
    """`recorded` are the names in the model's folder, which count if it has none of its own."""
    from shortlist.compiler.trees.compile import compile_forest
    from shortlist.compiler.trees.readers import with_names

    if not forest.named and len(recorded) == len(forest.inputs):
        forest = with_names(forest, read_names(recorded))
    bundle = compile_forest(forest, roles)
    return replace(bundle, schema=replace(bundle.schema, positions=forest.positions))


def _build_network(
    model: object, roles: Roles, names: Sequence[str] | None, options: dict[str, Any]
) -> Bundle:
    """Each name becomes a range of one column of the network's packed input."""
    from shortlist.compiler.network.compile import compile_network

    if names is None:
        return compile_network(model, roles, **options)
    if "ranges" in options:
        raise InputError("names and ranges both name a network's columns; give one of them")
    ranges = {name: (column, column + 1) for column, name in enumerate(names)}
    bundle = compile_network(model, roles, ranges=ranges, **options)
    if rest := [spec for spec in bundle.schema.inputs if spec.name not in ranges]:
        raise InputError(
            f"expected a name for each of the model's {len(names) + sum(s.width for s in rest)} "
            f"columns, found {len(names)}; to name only some, use ranges"
        )
    return bundle


def _origin(model: object) -> dict[str, str]:
    if not isinstance(model, str | PathLike):
        origin = {"model": f"{type(model).__name__} in memory"}
    elif Path(model).is_dir():
        origin = {"model": Path(model).resolve().name}
    else:
        with Path(model).open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        origin = {"model": Path(model).name, "model sha256": digest}
    return {**origin, "compiled by": f"shortlist {__version__}"}
