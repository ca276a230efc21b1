"""Writes a table so that it appears whole or not at all."""

import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import pyarrow as pa

from shortlist.errors import InputError
from shortlist.files.discovery import SUFFIXES
from shortlist.files.lines import CODECS, COMPRESSED, plain_suffix
from shortlist.files.writers import DelimitedWriter, JsonLinesWriter, ParquetWriter
from shortlist.inputs.frame import Arrow
from shortlist.system import atomic

STDOUT = Path("-")


class TableWriter(Protocol):
    def encode(self, batch: Arrow) -> Any:
        """The work on a RecordBatch that any thread may do."""

    def append(self, encoded: Any) -> None: ...

    def write(self, batch: Arrow) -> None:
        """Encode and append."""

    def finish(self) -> None: ...


def output_format(target: Path) -> str:
    if target == STDOUT or _is_stream(target):
        return "csv"
    kind, suffix = SUFFIXES.get(plain_suffix(target)), target.suffix.lower()
    packed = suffix in COMPRESSED and (kind == "parquet" or suffix not in CODECS)
    if kind is None or kind in ("arrow", "libsvm") or packed or plain_suffix(target) == ".json":
        raise InputError(
            f"expected an output named .parquet, .csv, .tsv or .jsonl (text also with .gz, .bz2 or "
            f".zst), or - for standard output, found {target}"
        )
    return kind


@contextmanager
def write_table(
    target: Path, schema: Arrow, inputs: Sequence[Path] = (), verbatim: bool = False
) -> Iterator[TableWriter]:
    """In the format that the name says, or as CSV on standard output for "-".

    `verbatim` leaves text in a delimited file as it is even if a spreadsheet would run it.
    """
    kind, codec = output_format(target), CODECS.get(target.suffix.lower())
    with replacing(target, inputs) as file:
        writer: TableWriter
        if kind == "parquet":
            writer = ParquetWriter(file, schema)
        elif kind == "jsonl":
            writer = JsonLinesWriter(file, codec)
        else:
            writer = DelimitedWriter(file, codec, schema, "\t" if kind == "tsv" else ",", verbatim)
        try:
            yield writer
        finally:
            writer.finish()


@contextmanager
def replacing(target: Path, inputs: Sequence[Path] = ()) -> Iterator[BinaryIO]:
    """A hidden file that becomes `target` if the block succeeds, and vanishes if it does not."""
    if target != STDOUT and target.exists() and any(map(target.samefile, inputs)):
        raise InputError(f"{target} is also an input; write to another file")
    try:
        with (
            _spooled(target) if target == STDOUT or _is_stream(target) else _renamed(target) as file
        ):
            yield file
    except BrokenPipeError:
        raise
    except (OSError, pa.ArrowException) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot write {target}: {reason}") from None


def _is_stream(target: Path) -> bool:
    return target == Path("/dev/stdout") or target.is_char_device() or target.is_fifo()


@contextmanager
def _spooled(target: Path) -> Iterator[BinaryIO]:
    """The next command in a pipe cannot tell half an output from a whole one."""
    with tempfile.TemporaryFile() as file:
        yield file
        file.seek(0)
        if target == STDOUT:
            shutil.copyfileobj(file, sys.stdout.buffer)
            sys.stdout.buffer.flush()
        else:
            with target.open("ab") as stream:
                shutil.copyfileobj(file, stream)


@contextmanager
def _renamed(target: Path) -> Iterator[BinaryIO]:
    if target.is_dir():
        raise IsADirectoryError("it is a folder; name a file")
    with atomic.replacing(target, durable=False) as partial, partial.open("xb") as file:
        yield file
