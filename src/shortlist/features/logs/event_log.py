"""The event log: every recorded event, kept beside the request log as the labels of its rows.

A batch's rows go into the store in the same write as its events, and wait there. A thread moves
them into files, so each acknowledged event reaches the log once, whatever fails in between:

1. Note which file is about to hold which rows.
2. Write the file.
3. Drop the rows from the store, and then the note.

Whoever finds a note drops its rows if its file exists. The servers of one log take turns at this.
"""

import fcntl
import logging
import secrets
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from shortlist.errors import InputError
from shortlist.features.declarations import Declarations
from shortlist.features.events.batch import REQUEST_ID, Events
from shortlist.features.events.checking import EventColumns, key_fields, number_fields
from shortlist.features.logs import writer
from shortlist.features.logs.columns import id_text
from shortlist.features.logs.writer import EVENTS_FOLDER
from shortlist.features.state.stores import Store
from shortlist.features.state.stores.writes import LogRows
from shortlist.inputs.frame import Array, Arrow, Frame
from shortlist.system.atomic import replacing

_OWN_FOLDER = ".event-log"
_logger = logging.getLogger(__name__)


class EventLog:
    def __init__(self, folder: Path, declarations: Declarations, store: Store) -> None:
        writer.check_writable(folder)
        writer.FAILURES.add(0, "events")
        self._folder, self._declarations, self._store = folder, declarations, store
        self._note = folder / _OWN_FOLDER / "writing"
        try:
            with nullcontext() if (folder / _OWN_FOLDER / "name").exists() else _turn(folder):
                self.name = self._kept_name(secrets.token_hex(8))
        except OSError as error:
            raise InputError(f"cannot write a log to {folder}: {error.strerror}") from None
        self._waiting_bytes, self._closed, self._due = 0, False, threading.Event()
        self._due.set()
        self._thread = threading.Thread(target=self._run, name="event-log", daemon=True)
        self._thread.start()

    def _kept_name(self, new: str) -> str:
        """The name under which the store keeps this log's rows. It stays with the log's folder."""
        path = self._folder / _OWN_FOLDER / "name"
        if not path.exists():
            with replacing(path) as file:
                file.touch(0o600)
                file.write_text(new)
        return path.read_text()

    def rows(self, frame: Frame, events: Events) -> Arrow:
        """The fields that features use, for `Events.log_rows`."""
        columns = EventColumns(frame)
        table = {"time": events.times}
        table |= {name: events.amounts[name] for name in number_fields(self._declarations)}
        table |= {n: _carried_text(v) for n, v in events.carried.items() if n not in table}
        for name in "id", *key_fields(self._declarations), REQUEST_ID:
            column = columns.get(name)
            table[name] = (
                pa.nulls(frame.rows, "string") if column is None else id_text(column, name)
            )
        return pa.record_batch(table)

    def packed_rows(self, events: Events) -> bytes:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, events.log_rows.schema) as stream:
            stream.write(events.log_rows)
        data: bytes = sink.getvalue().to_pybytes()
        self._waiting_bytes += len(data)
        if self._waiting_bytes >= writer.FLUSH_BYTES:
            self._waiting_bytes = 0
            self._due.set()
        return data

    def _run(self) -> None:
        last = False
        while not last:
            self._due.wait(writer.FLUSH_SECONDS)
            self._due.clear()
            last = self._closed
            try:
                self._drain()
            except Exception as error:
                writer.FAILURES.add(1, "events")
                _logger.warning("event_log_delayed", extra={"fields": {"reason": str(error)}})

    def _drain(self) -> None:
        with _turn(self._folder):
            for name in {self.name, self._kept_name(self.name)}:
                more = True
                while more:
                    self._settle()
                    waiting = self._store.unlogged(name, writer.FLUSH_BYTES)
                    for table, tokens in _tables(waiting):
                        file = writer.file_name(table)
                        with replacing(self._note) as note:
                            note.write_bytes(orjson.dumps([name, file, [t.hex() for t in tokens]]))
                        writer.write_file(self._folder / EVENTS_FOLDER / file, table)
                        self._settle()
                    more = sum(len(rows.data) for rows in waiting) >= writer.FLUSH_BYTES

    def _settle(self) -> None:
        if self._note.exists():
            name, file, tokens = orjson.loads(self._note.read_bytes())
            if (self._folder / EVENTS_FOLDER / file).exists():
                self._store.logged(name, list(map(bytes.fromhex, tokens)))
            self._note.unlink()

    def close(self) -> None:
        """Call it before the store is closed."""
        self._closed = True
        self._due.set()
        self._thread.join()


@contextmanager
def _turn(folder: Path) -> Iterator[None]:
    writer.make_private(folder / _OWN_FOLDER)
    (path := folder / _OWN_FOLDER / "lock").touch(0o600)
    with path.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _tables(waiting: list[LogRows]) -> Iterator[tuple[Arrow, list[bytes]]]:
    """A table for each set of columns, with the tokens of its rows."""
    groups: dict[Arrow, list[tuple[Arrow, bytes]]] = defaultdict(list)
    for rows in waiting:
        new, data = rows.opened()
        batch = pa.ipc.open_stream(data).read_next_batch()
        groups[batch.schema].append((batch if new.all() else batch.filter(new), rows.token))
    for group in groups.values():
        batches, tokens = zip(*group, strict=True)
        yield pa.Table.from_batches(batches).combine_chunks(), list(tokens)


def _carried_text(values: Array) -> Arrow:
    """Text holds both a long id and a fraction exactly."""
    whole = pa.array(values["whole"]).cast("string")
    real = pa.array(values["real"], from_pandas=True).cast("string")
    return pc.if_else(values["whole"] == values["real"], whole, real)


def find_events(log: Path) -> Path:
    """From the log's folder, or from a model's, a version's or a file inside it."""
    for folder in log.absolute(), *log.absolute().parents[:3]:
        if (folder / EVENTS_FOLDER).is_dir():
            return folder / EVENTS_FOLDER
    raise InputError(f"no events were recorded with the log {log}; give a file of events after it")
