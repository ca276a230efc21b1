"""Cuts a text file, compressed or not, into blocks of whole lines."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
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


@dataclass(frozen=True)
class Block:
    file: str
    records: Arrow
    """The bytes of each line, with its end."""
    first_row: int
    lines: Array
    """The number of each in the file."""
    size: int
    """The bytes on disk that were read for it."""
    last: bool = False
    data: bytes = b""
    """The buffer that the lines were cut from, which is quicker to search."""

    def numbered_from(self, row: int) -> "Block":
        return replace(self, first_row=row)

    def tail(self, start: int) -> "Block":
        return replace(self, records=self.records[start:], lines=self.lines[start:])

    def followed_by(self, block: "Block") -> "Block":
        records = pa.concat_arrays([self.records, block.records])
        lines = np.r_[self.lines, block.lines]
        return replace(block, records=records, first_row=self.first_row, lines=lines, data=b"")

    @property
    def place(self) -> Place:
        return Place(self.file, self.first_row + np.arange(len(self.lines)), self.lines)

    def text(self) -> Arrow:
        if self.data and self.data.isascii():
            return self.records.view(pa.string())
        try:
            return self.records.cast(pa.string())
        except pa.ArrowInvalid:
            row = next(
                row
                for row, record in enumerate(self.records.to_pylist())
                if record.decode(errors="ignore").encode() != record
            )
            reason = "the text is not UTF-8; save it as UTF-8, or give its --encoding"
            raise self.place.locate(InputError(reason, row)) from None

    def without(self, pattern: str) -> tuple[Arrow, Place]:
        """The lines as text, less those that match, and where they are."""
        text = self.text()
        dropped = pc.match_substring_regex(text, pattern)
        if not dropped.true_count:
            return text, self.place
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
            text = pa.transcoding_input_stream(pa.input_stream(stream), encoding, "utf-8")
            yield raw, io.BufferedReader(text)


@contextmanager
def _unpacked(path: Path, raw: Any) -> Iterator[Any]:
    suffix = path.suffix.lower()
    if suffix not in (".xz", ".zip"):
        codec = CODECS.get(suffix)
        yield io.BufferedReader(pa.CompressedInputStream(raw, codec)) if codec else raw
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


def blocks(path: Path, encoding: str, skip: int = 0, scale: float = 1) -> Iterator[Block]:
    """From byte `skip` of the text on, in blocks of `scale` times the usual size."""
    with _opened(path, encoding) as (raw, stream):
        start = stream.read(skip + HEAD).removeprefix(codecs.BOM_UTF8)
        end = b"\r" if b"\r" in start and b"\n" not in start else b"\n"
        above, row, done = start[:skip].count(end), 1, 0
        rest, more = start[skip:], True
        while more:
            size = max(int(scale * chunk_bytes()), len(rest))
            data = rest + stream.read(_to_line_end(raw, size) if stream is raw else size)
            if not (more := bool(stream.peek(1))) and data and not data.endswith(end):
                data += end
            ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord(end)) + 1
            rest = data[ends[-1] if len(ends) else 0 :]
            if len(ends):
                buffers = [None, pa.py_buffer(np.r_[0, ends].astype(np.int32)), pa.py_buffer(data)]
                records = pa.Array.from_buffers(pa.binary(), len(ends), buffers)
                lines = above + row + np.arange(len(ends))
                yield Block(str(path), records, row, lines, raw.tell() - done, not more, data)
                row, done = row + len(ends), raw.tell()
            if len(rest) > LONGEST_RECORD:
                raise InputError(
                    f"{path}, line {above + row}: a line may take {LONGEST_RECORD >> 20} MB"
                )


def _to_line_end(file: Any, size: int) -> int:
    """A little more than `size`, so that no line is cut and the block need not be copied."""
    start = file.tell()
    file.seek(start + size)
    size += len(file.readline(HEAD))
    file.seek(start)
    return size
