"""Writes a log's Parquet files: private, and whole or not at all."""

import secrets
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from xxhash import xxh32_hexdigest

from shortlist.errors import InputError
from shortlist.files.convert import is_string
from shortlist.inputs.frame import Arrow
from shortlist.monitoring import CounterMetric
from shortlist.system.atomic import replacing

FORMAT = 1
FORMAT_KEY = b"shortlist.log_format"
EVENTS_FOLDER = "_events"
"""Readers of a folder of Parquet pass over names that start with an underscore."""
FLUSH_SECONDS = 10.0
FLUSH_BYTES = 32 << 20
FAILURES = CounterMetric("log_write_failures", "Writes to a log that failed.", "log")


def check_writable(folder: Path) -> None:
    try:
        make_private(folder)
        probe = folder / f".{secrets.token_hex(8)}"
        probe.touch()
        probe.unlink()
    except OSError as error:
        raise InputError(f"cannot write a log to {folder}: {error.strerror}") from None


def make_private(folder: Path) -> None:
    """Makes the folder and any missing parents for the owner alone."""
    if not folder.is_dir():
        make_private(folder.parent)
        folder.mkdir(0o700, exist_ok=True)


def file_name(table: Arrow) -> str:
    """Files that can be read as one table start with the same letters, so a glob can pick them."""
    kinds = sorted((f.name, is_string(f.type), f.type == pa.bool_()) for f in table.schema)
    layout, now = (
        xxh32_hexdigest(repr(kinds).encode()),
        time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()),
    )
    return f"{layout}-{now}-{secrets.token_hex(4)}.parquet"


def write_file(path: Path, table: Arrow) -> None:
    make_private(path.parent)
    metadata = {FORMAT_KEY: str(FORMAT), **(table.schema.metadata or {})}
    with replacing(path) as new:
        new.touch(0o600)
        pq.write_table(table.replace_schema_metadata(metadata), new, compression="zstd")
