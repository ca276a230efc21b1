"""Replays a file of events into a file of point-in-time rows."""

from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from shortlist.errors import InputError, preview
from shortlist.features.declarations import Declarations
from shortlist.features.events.files import EventFile
from shortlist.features.history import History
from shortlist.features.logs.columns import to_arrow
from shortlist.files import NUMBER, Options, open_table, write_table
from shortlist.files.convert import convert, is_string
from shortlist.inputs.frame import EMPTY, Arrow
from shortlist.loading import load
from shortlist.progress import progress
from shortlist.runtime.bundle import MANIFEST

_CELLS = 2_000_000
"""How many session entries are replayed at a time."""


def open_items(path: Path, declarations: Declarations, options: Options) -> Any:
    """A bundle's model, or the columns of a table that the features use."""
    if (path / MANIFEST).exists():
        return load(path)
    table = open_table(path, replace(options, expect=("item_id",)))
    wanted = {s.attribute for s in declarations.session.values() if s.attribute}
    wanted |= declarations.everything.fields - {"user", "item"}
    names = {name: column for name in wanted if (column := table.find(name))}
    key = table.require("item_id", "the id of each item")
    data = table.read(dict.fromkeys([key, *names.values()])).combine_chunks()
    columns = {"item_id": data[key]}
    for name, column in names.items():
        columns[name] = _numeric(data[column].combine_chunks(), name, options)
    return columns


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
    items: Any,
    delay: float,
    output: Path,
) -> int:
    """Each row of `rows` as it is, then its features. Returns how many rows there are."""
    everything, table = declarations.everything, rows.table
    if taken := [name for name in everything.features if table.find(name)]:
        raise InputError(
            f"{table.name} has the columns {preview(taken)} already; rename the features"
        )
    rows.require("time", *sorted(everything.fields.intersection(("user", "item"))))
    history = History(declarations, events.read(), items)
    step = max(
        1, _CELLS // max(1, sum(session.length for session in declarations.session.values()))
    )
    count, inputs = 0, (*events.table.files, *table.files)
    with ExitStack() as stack:
        advance, writer = stack.enter_context(progress("replaying", table.size)), None
        for chunk in table.chunks():
            frame = EMPTY.extended(rows.rows(chunk), chunk.data.num_rows)
            with chunk.located():
                keys = history.keys(frame, everything)
            for start in range(0, frame.rows, step):
                batch = chunk.data.slice(start, step)
                part = {name: column[start : start + step] for name, column in keys.items()}
                for name, values in history.at(part, everything, delay).items():
                    batch = batch.append_column(name, to_arrow(values))
                writer = writer or stack.enter_context(write_table(output, batch.schema, inputs))
                writer.write(batch)
            count += frame.rows
            advance(chunk.size)
    if not count:
        raise InputError(f"{table.name} has no rows")
    return count
