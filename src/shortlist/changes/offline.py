"""`update` and `forget`: changes to a bundle on disk, with or without the servers' own."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from shortlist.changes.log import ChangeLog, Cursor
from shortlist.changes.merging import merge_log
from shortlist.compiler.profiles.update import TableUpdate, rewrite
from shortlist.errors import InputError
from shortlist.files import Options
from shortlist.files.parallel import Mapper
from shortlist.inputs.ids import Ids, as_ids
from shortlist.runtime.bundle import MANIFEST, read_bundle
from shortlist.runtime.engine import StoredScope
from shortlist.runtime.kinds import open_engine
from shortlist.runtime.profiles.change import Change
from shortlist.runtime.profiles.index import distinct
from shortlist.runtime.profiles.table import ProfileTable
from shortlist.stores.places import is_url, state_place


def update(
    bundle: str | PathLike[str],
    output: str | PathLike[str],
    *,
    users: object = None,
    items: object = None,
    remove_users: Any = None,
    remove_items: Any = None,
    state: str | PathLike[str] | None = None,
    trim: bool = False,
    as_of: object = None,
    reading: Options | None = None,
    mapper: Mapper | None = None,
) -> Path:
    """Write to `output` a copy of `bundle` with changed profiles.

    Args:
        users, items: Tables as for `compile`. A table with only some of the columns changes those
            columns of ids that the bundle has.
        remove_users, remove_items: Lists of ids.
        state: Folds in the changes that servers took, before the above. It is their `--state`, or
            the path that they serve if they have none.
        trim: Then drops those changes from the state. Any other bundle loses them.
        as_of: When the tables were current. By default their files' times say.
    """
    if all(part is None for part in (users, items, remove_users, remove_items, state)):
        raise InputError(
            "expected changes, found none; give --items, --users, --remove-items, --remove-users "
            "or --state"
        )
    if trim and state is None:
        raise InputError("--trim drops the changes that --state folds in; give both")
    given = {"user": (users, remove_users), "item": (items, remove_items)}
    with ExitStack() as stack:
        log = None if state is None else stack.enter_context(closing(open_log(state)))
        updates: dict[Any, TableUpdate] = {
            scope: TableUpdate(
                tuple if log is None else partial(_changes, log, scope),  # type: ignore[arg-type]
                profiles,
                None if removed is None else as_ids(removed, f"remove_{scope}s"),
                as_of=as_of,
            )
            for scope, (profiles, removed) in given.items()
        }
        times = rewrite(Path(bundle), Path(output), updates, reading, mapper)
        if trim and log is not None:
            for scope, time in times.items():
                merge_log(log, scope, time)
    return Path(output)


def forget_in_bundles(root: Path, users: Ids) -> Iterator[tuple[Path, int]]:
    """Erase users from a bundle or from each in a repository, and say how many each one had."""
    patterns = MANIFEST, f"[!.]*/{MANIFEST}", f"[!.]*/[!.]*/{MANIFEST}"
    bundles = sorted(found.parent for pattern in patterns for found in root.glob(pattern))
    if not bundles:
        raise InputError(f"expected a bundle or a repository, found no {MANIFEST} in {root}")
    for folder in bundles:
        bundle, count = read_bundle(folder), 0
        if bundle.schema.user_key is not None:
            table = ProfileTable(bundle, open_engine(bundle), "user")
            count = int(np.count_nonzero(table.overlay.find(distinct(users))[0] >= 0))
            if count or table.edits.mentions(users):
                rewrite(folder, folder, {"user": TableUpdate(forget=users)})
        yield folder, count


def open_log(state: str | PathLike[str]) -> ChangeLog:
    """From a server's `--state`, or from the path that it serves if it has none."""
    if is_url(str(state)):
        return ChangeLog(str(state))
    path = Path(state)
    if not path.exists():
        raise InputError(f"expected a state's folder or URL, or a repository; {path} is not there")
    holds_state = (path / "changes" / "data.mdb").exists() or (path / "data.mdb").exists()
    return ChangeLog(str(path) if holds_state else state_place(path))


def _changes(log: ChangeLog, scope: StoredScope) -> Sequence[Change]:
    return log.read(scope, Cursor(), log.head())[0]
