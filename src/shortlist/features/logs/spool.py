"""Writes logs as Parquet files from a thread, so that serving never waits for them."""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Generic, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from xxhash import xxh32_hexdigest

from shortlist.errors import InputError
from shortlist.files import replacing
from shortlist.files.convert import is_string
from shortlist.inputs.frame import Arrow

FORMAT = 1
FORMAT_KEY = b"shortlist.log_format"
FLUSH_SECONDS = 10.0
FLUSH_BYTES = 32 << 20
MAX_WAITING_BYTES = 4 * FLUSH_BYTES

T = TypeVar("T")
_logger = logging.getLogger(__name__)


class Spool(Generic[T]):
    """Drops entries, and says so, rather than let them pile up behind a slow disk."""

    def __init__(
        self, folder: Path, tables: Callable[[list[T]], Iterable[tuple[str, Arrow]]]
    ) -> None:
        """`tables` turns entries into tables, each with the subfolder that it goes to."""
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            probe = folder / f".{secrets.token_hex(8)}"
            probe.touch()
            probe.unlink()
        except OSError as error:
            raise InputError(f"cannot write a log to {folder}: {error.strerror}") from None
        self._folder, self._tables = folder, tables
        self._entries: list[T] = []
        self._size = self._dropped = 0
        self._closed = False
        self._lock, self._due = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="log-writer", daemon=True)
        self._thread.start()

    def offer(self, entry: T, size: int) -> None:
        with self._lock:
            if self._size + size > MAX_WAITING_BYTES:
                self._dropped += 1
                return
            self._entries.append(entry)
            self._size += size
            if self._size >= FLUSH_BYTES:
                self._due.set()

    def _run(self) -> None:
        last = False
        while not last:
            self._due.wait(FLUSH_SECONDS)
            with self._lock:
                self._due.clear()
                entries, dropped, last = self._entries, self._dropped, self._closed
                self._entries, self._size, self._dropped = [], 0, 0
            if dropped:
                _logger.warning("log_entries_dropped", extra={"fields": {"count": dropped}})
            try:
                for subfolder, table in self._tables(entries) if entries else ():
                    _write(self._folder / subfolder, table)
            except Exception:
                _logger.exception("log_not_written", extra={"fields": {"count": len(entries)}})

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._due.set()
        self._thread.join()


def _write(folder: Path, table: Arrow) -> None:
    """Files that can be read as one table start with the same letters, so a glob can pick them."""
    kinds = sorted((f.name, is_string(f.type), f.type == pa.bool_()) for f in table.schema)
    layout = xxh32_hexdigest(repr(kinds).encode())
    name = f"{layout}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{secrets.token_hex(4)}"
    metadata = {**(table.schema.metadata or {}), FORMAT_KEY: str(FORMAT)}
    with replacing(folder / f"{name}.parquet") as file:
        pq.write_table(table.replace_schema_metadata(metadata), file, compression="zstd")
