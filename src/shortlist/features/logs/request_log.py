"""The request log: a sample of the served requests, written to Parquet files from a thread."""

import logging
import random
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from shortlist.features.logs import writer
from shortlist.features.logs.request_rows import Served, column_kinds, tables_of
from shortlist.inputs.frame import Arrow, Frame
from shortlist.inputs.request import Call, Request
from shortlist.monitoring import CounterMetric
from shortlist.results import Scores
from shortlist.schema import Schema

MAX_WAITING_BYTES = 4 * writer.FLUSH_BYTES
_ROW_BYTES = 150
"""About what the columns other than inputs take."""
_DROPPED = CounterMetric(
    "request_log_dropped", "Sampled requests that were not logged: the disk was slow or failed."
)
_logger = logging.getLogger(__name__)


class RequestLog:
    """Written from a thread. It drops requests, and says so, rather than make serving wait."""

    def __init__(self, folder: Path, sample: float = 1.0) -> None:
        writer.check_writable(folder)
        writer.FAILURES.add(0, "requests")
        _DROPPED.add(0)
        self._folder, self._sample = folder, sample
        self._waiting: list[Served] = []
        self._size = self._dropped = 0
        self._closed = False
        self._lock, self._due = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="request-log", daemon=True)
        self._thread.start()

    def offer(self, call: Call, request: Request, scores: Scores, schema: Schema) -> None:
        """`request` is the call's, with its live inputs filled."""
        if not request.rows or random.random() >= self._sample:
            return
        size = _bytes(request.candidates) + request.rows * (_bytes(request.context) + _ROW_BYTES)
        size += 0 if request.items is None else _bytes(request.items)
        with self._lock:
            if self._size + size > MAX_WAITING_BYTES:
                self._dropped += 1
                return
            served = Served(time.time(), request, scores, schema, call.top_k, call.output)
            self._waiting.append(served)
            self._size += size
            if self._size >= writer.FLUSH_BYTES:
                self._due.set()

    def _run(self) -> None:
        last = False
        while not last:
            self._due.wait(writer.FLUSH_SECONDS)
            with self._lock:
                self._due.clear()
                waiting, dropped, last = self._waiting, self._dropped, self._closed
                self._waiting, self._size, self._dropped = [], 0, 0
            if dropped:
                _DROPPED.add(dropped)
                _logger.warning("log_entries_dropped", extra={"fields": {"count": dropped}})
            _write(self._folder, waiting)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._due.set()
        self._thread.join()


def _bytes(frame: Frame) -> int:
    return sum(getattr(part, "nbytes", 0) for part in (frame.matrix, *frame.others.values()))


def _write(folder: Path, entries: list[Served]) -> None:
    """Requests of one layout are joined first, so the work for each column is done once."""
    groups: dict[tuple[str, object], list[Served]] = defaultdict(list)
    for served in entries:
        request = served.request
        place = "/".join(next(iter(served.scores.versions.items())))
        kinds = column_kinds(request.candidates), column_kinds(request.context)
        alone = None if request.items is None else id(served)
        groups[place, (id(served.schema), request.layout, kinds, alone)].append(served)
    files: dict[tuple[str, Arrow], list[tuple[Arrow, int]]] = defaultdict(list)
    for (place, _), group in groups.items():
        with _failing_alone(len(group)):
            for table in tables_of(group):
                if table.num_rows:
                    files[place, table.schema].append((table, len(group)))
    for (place, _), parts in files.items():
        with _failing_alone(sum(requests for _, requests in parts)):
            table = pa.concat_tables(table for table, _ in parts)
            writer.write_file(folder / place / writer.file_name(table), table)


@contextmanager
def _failing_alone(requests: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        writer.FAILURES.add(1, "requests")
        _DROPPED.add(requests)
        fields, unforeseen = (
            {"count": requests, "reason": str(error)},
            not isinstance(error, OSError),
        )
        _logger.error("log_not_written", exc_info=unforeseen, extra={"fields": fields})
