"""Takes a model through its compiler and onto disk."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shortlist import __version__
from shortlist.compiler.folders import model_in
from shortlist.compiler.names import GivenNames, read_names
from shortlist.compiler.network import is_network
from shortlist.compiler.profiles.roles import Roles
from shortlist.errors import InputError, preview
from shortlist.runtime.bundle import Bundle, staged, write_bundle

if TYPE_CHECKING:
    from shortlist.files import Options
    from shortlist.files.parallel import Mapper


def build(
    model: object, roles: Roles | None = None, *, names: GivenNames = None, **network: Any
) -> Bundle:
    """Compile in memory, and check the result against the source."""
    roles, given, fallback = roles or Roles(), read_names(names), None
    # Path.is_dir raises for a name that is too long or out of reach.
    if isinstance(model, str | PathLike) and os.path.isdir(model):  # noqa: PTH112
        found = model_in(Path(model))
        model, fallback = found.path, found.names
    if is_network(model):
        bundle = _build_network(model, roles, given, network)
    elif network:
        raise InputError(f"{preview(network)} can be given only for an ONNX or PyTorch model")
    else:
        from shortlist.compiler.trees.compile import compile_forest
        from shortlist.compiler.trees.readers import read_forest

        bundle = compile_forest(read_forest(model, given or fallback), roles)
    return replace(bundle, provenance={**bundle.provenance, **_origin(model)})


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


def compile(
    model: object,
    bundle: str | PathLike[str],
    *,
    names: GivenNames = None,
    users: object = None,
    items: object = None,
    context: Sequence[str] = (),
    user_key: str = "user_id",
    item_key: str = "item_id",
    default_user: object = None,
    default_item: object = None,
    attributes: Sequence[str] = (),
    provenance: Mapping[str, object] | None = None,
    example_inputs: Any = None,
    ranges: Mapping[str, tuple[int, int]] | None = None,
    int8: bool = False,
    sample: object = None,
    reading: "Options | None" = None,
    mapper: "Mapper | None" = None,
) -> Path:
    """Compile a trainer's file or in-memory model into the folder `bundle`, atomically.

    Args:
        names: Names for the columns of a model that was trained without any, in their order:
            a list, or the path of a feature map.
        users, items: Tables of profiles, as paths or in memory. The inputs named like their
            columns are computed now and stored by the id in `user_key` or `item_key`.
        context: The inputs that all candidates of a request share.
        default_user, default_item: The profile that scores an unknown id, as a dict of values or
            a table of one row.
        attributes: Columns of `items` to keep as they are, for live features to look up.
        provenance: Notes that `shortlist inspect` shows.
        example_inputs: What to export a PyTorch module with.
        ranges: Names for the [start, stop) column ranges of a network's packed input.
        int8: Quantise a network, if it then ranks the rows of the table `sample` alike.
        reading: How to read text files, where they leave doubt.
        mapper: A lazy, ordered `map` that encodes the profiles. By default it uses local threads.
    """
    # Loading a model comes through this module too, and must not import Arrow.
    from shortlist.compiler.profiles.builder import store_profiles
    from shortlist.compiler.profiles.source import open_profiles, read_sample

    with staged(Path(bundle)) as folder:
        tables = [
            open_profiles("user", users, user_key, default_user, (), reading),
            open_profiles("item", items, item_key, default_item, _names(attributes), reading),
        ]
        user_rows, item_rows = (None if table is None else table.head for table in tables)
        network = {
            "example_inputs": example_inputs,
            "ranges": ranges,
            "int8": int8 or None,
            "sample": None if sample is None else read_sample(sample, reading),
        }
        given = {name: value for name, value in network.items() if value is not None}
        try:
            roles = Roles(user_rows, item_rows, _names(context))
            built = build(model, roles, names=names, **given)
        except InputError as error:
            places = (table.locate(error) for table in tables if table and sample is None)
            raise next(filter(None, places), error) from None
        for table in filter(None, tables):
            built = store_profiles(built, table, folder, mapper)
        notes = {str(name): str(note) for name, note in (provenance or {}).items()}
        write_bundle(replace(built, provenance={**built.provenance, **notes}), folder)
    return Path(bundle)


def _names(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _origin(model: object) -> dict[str, str]:
    if isinstance(model, str | PathLike):
        with Path(model).open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        origin = {"model": Path(model).name, "model sha256": digest}
    else:
        origin = {"model": f"{type(model).__name__} in memory"}
    return {**origin, "compiled by": f"shortlist {__version__}"}
