"""Replays a file of events into a file of point-in-time rows."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from shortlist.errors import InputError, preview
from shortlist.features.declarations import Declarations
from shortlist.features.events.batch import Events
from shortlist.features.events.checking import FEEDBACK
from shortlist.features.events.files import EventFile
from shortlist.features.history import History
from shortlist.features.item_attributes import as_catalog
from shortlist.features.logs.columns import to_arrow
from shortlist.features.replaying.scratch import PastEvents, Scratch, scratch_beside
from shortlist.features.values import ItemAttributes
from shortlist.files import NUMBER, Options, open_table, write_table
from shortlist.files.convert import convert, is_string
from shortlist.inputs.frame import EMPTY, Array, Arrow
from shortlist.inputs.ids import from_cells
from shortlist.loading import load
from shortlist.progress import progress
from shortlist.runtime.bundle import MANIFEST

_CELLS = 1_000_000
"""How many session entries are replayed at a time."""


def open_items(path: Path, declarations: Declarations, options: Options) -> ItemAttributes:
    """A bundle's model, or the columns of a table that the features use."""
    if (path / MANIFEST).exists():
        return load(path)
    table = open_table(path, replace(options, expect=("item_id",)))
    wanted = {*declarations.carried(), *declarations.everything.fields} - {"user", "item"}
    names = {name: column for name in wanted if (column := table.find(name))}
    key = table.require("item_id", "the id of each item")
    data = table.read(dict.fromkeys([key, *names.values()])).combine_chunks()
    cells = table.sources[0].format in ("csv", "tsv")
    columns = {"item_id": from_cells(data[key].combine_chunks()) if cells else data[key]}
    for name, column in names.items():
        values = data[column].combine_chunks()
        if name in declarations.carried():
            columns[name] = _numeric(values, name, options)
        else:
            columns[name] = from_cells(values) if cells else values
    return as_catalog(columns)


def _numeric(column: Arrow, name: str, options: Options) -> Arrow:
    """A delimited file holds only text, whatever it stands for."""
    for kind in (pa.int64(), NUMBER, pa.list_(NUMBER)) if is_string(column.type) else ():
        with suppress(InputError):
            return convert(column, kind, name, options)
    return column


def write_replay(
    declarations: Declarations,
    events: EventFile,
    rows: EventFile,
    items: ItemAttributes,
    delay: float,
    output: Path,
) -> int:
    """Each row of `rows` as it is, then its features. Returns how many rows there are."""
    everything, table = declarations.everything, rows.table
    taken = [column for name in everything.features if (column := table.find(name))]
    # The log chooses its own columns, and a session may well be named like one, such as `liked`.
    renamed = {name: f"event_{name}" for name in taken if rows.is_log and name in FEEDBACK}
    if taken := [name for name in taken if name not in renamed]:
        raise InputError(
            f"{table.name} has the columns {preview(taken)} already; rename the features"
        )
    rows.require("time", *sorted(everything.fields.intersection(("user", "item"))))
    count, inputs = 0, (*events.table.files, *table.files)
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_beside(output))
        history = History(declarations, read_past(events, scratch), items)
        advance, writer = stack.enter_context(progress("replaying", table.size)), None
        for chunk in table.chunks():
            frame = EMPTY.extended(rows.rows(chunk), chunk.data.num_rows)
            with chunk.located():
                keys = history.keys(frame, everything)
            data = chunk.data.rename_columns([renamed.get(n, n) for n in chunk.data.schema.names])
            for batch in _with_features(data, history, keys, declarations, delay):
                writer = writer or stack.enter_context(write_table(output, batch.schema, inputs))
                writer.write(batch)
            count += frame.rows
            advance(chunk.size)
    if not count:
        raise InputError(f"{table.name} has no rows")
    return count


def read_past(file: EventFile, scratch: Scratch, also: Sequence[str] = ()) -> PastEvents:
    with progress("reading events", file.table.size) as advance:

        def batches() -> Iterator[Events]:
            for _, events, size in file.batches(also=also):
                yield events
                advance(size)

        return PastEvents(batches(), scratch)


def _with_features(
    data: Arrow, history: History, keys: dict[str, Array], declarations: Declarations, delay: float
) -> Iterator[Arrow]:
    """Sessions are large, so they are made for a few rows at a time."""
    numbers = history.at(
        keys, declarations.select([*declarations.counter, *declarations.rate]), delay
    )
    sessions = declarations.select(declarations.session)
    step = max(1, _CELLS // max(1, sum(s.length for s in declarations.session.values())))
    for start in range(0, data.num_rows, step):
        batch, rows = data.slice(start, step), slice(start, start + step)
        values = history.at({name: column[rows] for name, column in keys.items()}, sessions, delay)
        for name, column in (values | {n: v[rows] for n, v in numbers.items()}).items():
            batch = batch.append_column(name, to_arrow(column))
        yield batch
