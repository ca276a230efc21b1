"""Shortens the log to the changes that still count, in few large segments.

A row goes if its id was later removed or forgotten, or was given the same columns again. So the
log follows the number of changed ids, and nothing is left of a forgotten user but the id.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shortlist.changes.log import ChangeLog, Cursor
from shortlist.inputs.frame import Array, Column, Frame, Unreadable
from shortlist.inputs.ids import joined
from shortlist.runtime.engine import StoredScope
from shortlist.runtime.profiles.change import Change

_SEGMENT_BYTES = 4 << 20


def merge_log(
    log: ChangeLog, scope: StoredScope, folded: float = 0, only_if_due: bool = False
) -> None:
    """The changes up to the time `folded` go too, but for the ids of forgotten users."""
    while True:
        head = log.head()
        if only_if_due and not head[scope].needs_merging:
            return
        changes, extent = log.read(scope, Cursor(), head)
        if not changes or log.replace(scope, extent, list(merged(changes, folded))):
            return


def merged(changes: Sequence[Change], folded: float = 0) -> Iterator[Change]:
    """They have the effect of `changes`, and keep the order of each id's rows."""
    alike: dict[Hashable, list[Change]] = {}
    for change in changes:
        alike.setdefault(_form(change), []).append(change)
    groups = [_joined(group) for group in alike.values()]
    sizes = [len(group) for group in groups]
    group_of = np.repeat(np.arange(len(groups)), sizes)
    rows, rounds = _survivors(groups, group_of, folded)
    # A round has each id at most once, so it can be cut by group.
    cuts = rounds * len(groups) + group_of[rows]
    order = cuts.argsort(kind="stable")
    starts = np.cumsum(sizes) - sizes
    for part in (
        np.split(rows[order], np.flatnonzero(np.diff(cuts[order])) + 1) if len(rows) else ()
    ):
        group = groups[at := group_of[part[0]]]
        step = max(1, _SEGMENT_BYTES * len(group) // _size(group))
        for start in range(0, len(part), step):
            yield group.take(np.sort(part[start : start + step]) - starts[at])


def _survivors(groups: Sequence[Change], group_of: Array, folded: float) -> tuple[Array, Array]:
    """The rows to keep, counted through all groups, and how many of its id's each follows."""
    ids = joined([group.ids for group in groups], integers=True)
    ids = ids if isinstance(ids, np.ndarray) else ids.dictionary_encode().indices.to_numpy()
    who = np.unique(ids, return_inverse=True)[1]
    times = np.concatenate([group.times for group in groups])
    actions = np.array([group.action for group in groups])
    upserts, forgets = ((actions == action)[group_of] for action in ("upsert", "forget"))
    effects = [(g.action, g.key, frozenset(g.columns.names or ())) for g in groups]
    numbers = {effect: at for at, effect in enumerate(effects)}
    what = np.array([numbers[effect] for effect in effects])[group_of]

    def latest(keys: Array, wanted: Array) -> Array:
        found = np.zeros(keys.max() + 1)
        np.maximum.at(found, keys[wanted], times[wanted])
        return found[keys]

    same = np.unique(who * len(groups) + what, return_inverse=True)[1]
    kept = times == latest(same, np.ones(len(times), bool))
    kept &= ~upserts | (times > latest(who, ~upserts))
    kept &= (times > folded) | (forgets & (times > latest(who, upserts & (times <= folded))))
    rows = np.flatnonzero(kept)
    rows = rows[np.lexsort((times[rows], who[rows]))]
    return rows, np.arange(len(rows)) - who[rows].searchsorted(who[rows])


def _form(change: Change) -> Hashable:
    frame = change.columns
    others = tuple((at, _type(column)) for at, column in frame.others.items())
    matrix = None if frame.matrix is None else frame.matrix.dtype
    return change.action, change.key, _type(change.ids), frame.names, matrix, others


def _type(column: Column) -> Hashable:
    if isinstance(column, np.ndarray):
        return type(column).__name__, column.dtype.str, column.shape[1:]
    return Unreadable if isinstance(column, Unreadable) else str(column.type)


def _joined(changes: Sequence[Change]) -> Change:
    first, frames = changes[0], [change.columns for change in changes]
    times = np.concatenate([change.times for change in changes])
    columns = first.columns
    if columns.width:
        matrix = None if columns.matrix is None else _concatenated([f.matrix for f in frames])
        others = {at: _concatenated([f.others[at] for f in frames]) for at in columns.others}
        columns = Frame(len(times), matrix, columns.names, others)
    ids = _concatenated([change.ids for change in changes])
    return replace(first, ids=ids, times=times, columns=columns)


def _concatenated(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts).view(type(parts[0]))
    if isinstance(parts[0], Unreadable):
        return parts[0]
    import pyarrow as pa

    return pa.concat_arrays(parts)


def _size(change: Change) -> int:
    parts = change.ids, change.times, change.columns.matrix, *change.columns.others.values()
    return sum(getattr(part, "nbytes", 0) for part in parts)
