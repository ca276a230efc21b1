"""Cuts a text file, compressed or not, into blocks of whole records."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shortlist.errors import InputError
from shortlist.files.chunks import Place, reading
from shortlist.files.parallel import chunk_bytes
from shortlist.inputs.frame import Array, Arrow

CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd", ".lz4": "lz4"}
COMPRESSED = (*CODECS, ".xz", ".zip")
LONGEST_RECORD = 64 << 20
HEAD = 1 << 18

_QUOTE = ord('"')


@dataclass(frozen=True)
class Block:
    file: str
    records: Arrow
    """Unchecked bytes, each with its line end."""
    first_row: int
    lines: Array
    size: int
    """The bytes on disk that were read for it."""
    last: bool = False
    multiline: bool = False
    """Whether a record holds a line end in quotes."""

    def without(self, pattern: str) -> tuple[Arrow, Place]:
        """The records as text, less those that match, and where they are."""
        place = Place(self.file, self.first_row + np.arange(len(self.lines)), self.lines)
        try:
            text = self.records.cast(pa.string())
        except pa.ArrowInvalid:
            row = next(
                row
                for row, record in enumerate(self.records.to_pylist())
                if record.decode(errors="ignore").encode() != record
            )
            reason = "the text is not UTF-8; save it as UTF-8, or give its --encoding"
            raise place.locate(InputError(reason, row)) from None
        dropped = pc.match_substring_regex(text, pattern)
        if not dropped.true_count:
            return text, place
        kept = np.flatnonzero(~dropped.to_numpy(zero_copy_only=False))
        return text.take(kept), Place(self.file, self.first_row + kept, self.lines[kept])


def contents(text: Arrow) -> Arrow:
    """The buffer that holds all the values of a string array, one after another."""
    _, offsets, data = text.buffers()
    start, end = np.frombuffer(offsets, np.int32)[[text.offset, text.offset + len(text)]]
    return data[start:end]


def plain_suffix(path: Path) -> str:
    """The extension that says what is inside: ".csv" for "a.CSV.gz"."""
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSED else path).suffix.lower()


@contextmanager
def _opened(path: Path, encoding: str) -> Iterator[tuple[Any, Any]]:
    """The file on disk, and its contents as a stream of UTF-8."""
    try:
        encoding = codecs.lookup(encoding).name
    except LookupError:
        raise InputError(f"expected an encoding such as cp1252, found {encoding!r}") from None
    with reading(path), path.open("rb") as raw, _unpacked(path, raw) as stream:
        if encoding == "utf-8":
            yield raw, stream
        else:
            yield raw, pa.transcoding_input_stream(pa.input_stream(stream), encoding, "utf-8")


@contextmanager
def _unpacked(path: Path, raw: Any) -> Iterator[Any]:
    suffix = path.suffix.lower()
    if suffix not in (".xz", ".zip"):
        yield pa.CompressedInputStream(raw, CODECS[suffix]) if suffix in CODECS else raw
        return
    import lzma
    import zipfile
    import zlib

    try:
        if suffix == ".xz":
            with lzma.LZMAFile(raw) as stream:
                yield stream
            return
        archive = zipfile.ZipFile(raw)
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
        if len(names) != 1:
            raise OSError(f"expected one file in the archive, found {len(names)}; unpack it")
        yield archive.open(names[0])
    except (EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
        raise OSError(str(error)) from None


def head(path: Path, encoding: str, size: int = HEAD) -> str:
    """The first whole lines, to tell the format by."""
    with _opened(path, encoding) as (_, stream):
        data = stream.read(size)
        if len(data) == size:
            data = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
            if data.count(b"\n") < 2 and data.count(b"\r") < 2 and size < LONGEST_RECORD:
                return head(path, encoding, size * 4)
        return str(data.decode("utf-8-sig"))


def blocks(path: Path, encoding: str, skip: int = 0, separator: str = "") -> Iterator[Block]:
    """From byte `skip` of the text on. With a `separator`, a quoted cell may hold line ends."""
    with _opened(path, encoding) as (raw, stream):
        start = stream.read(skip + HEAD).removeprefix(codecs.BOM_UTF8)
        end = b"\r" if b"\r" in start and b"\n" not in start else b"\n"
        row, line, done = 1, 1 + start[:skip].count(end), 0
        data, more = start[skip:], True
        while more:
            wanted = max(chunk_bytes(), len(data))
            data += (read := stream.read(wanted))
            if not (more := len(read) == wanted) and data and not data.endswith(end):
                data += end
            ends, lines = _record_ends(data, end, separator)
            if len(ends):
                buffers = [None, pa.py_buffer(np.r_[0, ends].astype(np.int32)), pa.py_buffer(data)]
                records = pa.Array.from_buffers(pa.binary(), len(ends), buffers)
                starts = line + np.r_[0, lines[:-1]]
                size, multiline = raw.tell() - done, bool(lines[-1] > len(ends))
                yield Block(str(path), records, row, starts, size, not more, multiline)
                row, line, done = row + len(ends), line + int(lines[-1]), raw.tell()
                data = data[ends[-1] :]
            if len(data) > LONGEST_RECORD or (data and not more):
                raise InputError(
                    f"{path}, row {row} (line {line}): the row does not end within the file or "
                    f"{LONGEST_RECORD >> 20} MB; look for a quote that is never closed, "
                    "or give --no-quotes if the file does not quote its cells"
                )


def _record_ends(data: bytes, end: bytes, separator: str) -> tuple[Array, Array]:
    """The offset just past each record, and the number of lines up to there."""
    view = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(view == ord(end))
    lines = np.arange(1, len(ends) + 1)
    if separator and b'"' in data:
        outside = np.searchsorted(_quotes(view, ord(separator), ord(end)), ends) % 2 == 0
        return ends[outside] + 1, lines[outside]
    return ends + 1, lines


def _quotes(view: Array, separator: int, end: int) -> Array:
    """The quotes that open or close a cell, unlike the one in `5" disk`."""
    quotes = np.flatnonzero(view == _QUOTE)
    before = np.where(quotes > 0, view[quotes - 1], end)
    opens = (before == separator) | (before == end)
    if (opens | (before == _QUOTE))[::2].all():
        return quotes
    found: list[int] = []
    for position, can_open in zip(quotes.tolist(), opens.tolist(), strict=True):
        if len(found) % 2 or can_open or (found and found[-1] == position - 1):
            found.append(position)
    return np.array(found, np.int64)
