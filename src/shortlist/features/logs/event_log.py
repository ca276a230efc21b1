"""Keeps recorded events beside the request log, as the labels of its rows."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa

from shortlist.errors import InputError
from shortlist.features.declarations import Declarations
from shortlist.features.events.batch import EventColumns, amounts_of, key_fields, number_fields
from shortlist.features.events.times import as_seconds
from shortlist.features.logs.columns import id_text
from shortlist.features.logs.spool import Spool
from shortlist.inputs.frame import Arrow, Frame

EVENTS_FOLDER = "_events"
"""Readers of a folder of Parquet pass over names that start with an underscore."""
_CELL_BYTES = 16


class EventLog:
    def __init__(self, folder: Path, declarations: Declarations) -> None:
        self._spool = Spool(folder, partial(_tables, declarations))

    def offer(self, events: Frame) -> None:
        if events.rows:
            self._spool.offer(events, (events.rows + 20) * events.width * _CELL_BYTES)

    def close(self) -> None:
        self._spool.close()


def find_events(log: Path) -> Path:
    """From the log's folder, or from a model's, a version's or a file inside it."""
    for folder in log.absolute(), *log.absolute().parents[:3]:
        if (folder / EVENTS_FOLDER).is_dir():
            return folder / EVENTS_FOLDER
    raise InputError(f"no events were recorded with the log {log}; give a file of events after it")


def _tables(declarations: Declarations, batches: list[Frame]) -> Iterator[tuple[str, Arrow]]:
    yield EVENTS_FOLDER, pa.concat_tables(_table(declarations, batch) for batch in batches)


def _table(declarations: Declarations, batch: Frame) -> Arrow:
    columns = EventColumns(batch)
    table = {"time": as_seconds(columns.require("time"))}
    for name in number_fields(declarations):
        table[name] = amounts_of(columns.get(name), name, batch.rows)
    for name in "id", *key_fields(declarations):
        column = columns.get(name)
        table[name] = pa.nulls(batch.rows, pa.string()) if column is None else id_text(column, name)
    return pa.table(table)
