"""Takes a model through its compiler and onto disk."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shortlist.compiler.building import build
from shortlist.compiler.names import GivenNames
from shortlist.compiler.profiles.roles import Roles
from shortlist.errors import InputError
from shortlist.runtime.bundle import staged, write_bundle

if TYPE_CHECKING:
    from shortlist.files import Options
    from shortlist.files.parallel import Mapper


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
    as_of: object = None,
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
        attributes: Columns of `items` to keep as they are, for live features and pipeline rules:
            numbers, vectors or text.
        as_of: When the tables were current. Live changes from before then do not apply to
            them. By default, when their files were written.
        provenance: Notes that `shortlist inspect` shows.
        example_inputs: What to export a PyTorch module with.
        ranges: Names for the [start, stop) column ranges of a network's packed input.
        int8: Quantise a network, if it then ranks the rows of `sample` alike.
        sample: A table of rows like those that will be scored. It is the reference for a
            server's drift metrics, and what `int8` is checked on.
        reading: How to read text files, where they leave doubt.
        mapper: A lazy, ordered `map` that encodes the profiles. By default it uses local threads.
    """
    # Loading a model comes through this module too, and must not import Arrow.
    from shortlist.compiler.profiles.builder import store_profiles
    from shortlist.compiler.profiles.source import open_profiles, read_sample

    with staged(Path(bundle)) as folder:
        tables = [
            open_profiles("user", users, user_key, default_user, (), reading, as_of),
            open_profiles(
                "item", items, item_key, default_item, _names(attributes), reading, as_of
            ),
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
