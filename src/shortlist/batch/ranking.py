"""Ranks rows within groups that may lie anywhere in a table too large for memory.

1. Each chunk's scores go to a temporary file, and each row also to the bucket of its group.
2. A bucket holds whole groups, so it is ranked by itself.
3. The chunks are read back, and each row takes the next rank from its bucket.
"""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import IO, Any

import numpy as np
import pyarrow as pa

from shortlist.batch.groups import codes, places
from shortlist.batch.scorer import Scored
from shortlist.errors import InputError
from shortlist.inputs.frame import Array, Arrow

BUCKETS = 64
PENDING_ROWS = 1 << 18


def ranks_within(groups: Array, values: Array) -> Array:
    """From 1 for the highest value. As on the server, ties keep their order and NaN comes last."""
    order = np.lexsort((-values, groups))
    ranks = np.empty(len(order), np.int64)
    ranks[order] = places(groups[order]) + 1
    return ranks


def with_ranks(chunks: Iterable[Scored], output: int) -> Iterator[Scored]:
    """The chunks with their places: by one of the outputs, unless a pipeline gave them."""
    try:
        with ExitStack() as stack:
            log, *buckets = (stack.enter_context(_scratch()) for _ in range(BUCKETS + 1))
            _deal(chunks, output, log, buckets)
            for bucket in buckets:
                _rank(bucket)
            for chunk, homes in _replayed(log):
                counts = np.bincount(homes, minlength=BUCKETS).tolist()
                dealt = b"".join(b.read(8 * n) for b, n in zip(buckets, counts, strict=True))
                ranks = np.empty(len(homes), np.int64)
                ranks[np.argsort(homes, kind="stable")] = np.frombuffer(dealt, np.int64)
                yield chunk if chunk.places is not None else replace(chunk, places=ranks)
    except OSError as error:
        folder = tempfile.gettempdir()
        raise InputError(f"cannot keep scores in {folder}: {error}; set TMPDIR") from None


def _scratch() -> IO[bytes]:
    """It has no name, so nobody else can write what is unpickled from it."""
    return tempfile.TemporaryFile()


def _deal(chunks: Iterable[Scored], output: int, log: IO[bytes], buckets: list[IO[bytes]]) -> None:
    pending, rows = [], 0
    for chunk in chunks:
        homes = _homes(chunk.groups)
        pickle.dump((replace(chunk, groups=None), homes), log)
        pending.append(pa.table([chunk.groups, chunk.values[:, output], homes], ["g", "v", "h"]))
        rows += len(homes)
        if rows >= PENDING_ROWS:
            _flush(pending, buckets)
            pending, rows = [], 0
    if pending:
        _flush(pending, buckets)


def _homes(groups: Arrow) -> Array:
    distinct = groups.dictionary_encode()
    homes = [hash(str(group)) % BUCKETS for group in distinct.dictionary.to_pylist()]
    rows: Array = distinct.indices.to_numpy()
    return np.array(homes, np.uint8)[rows]


def _flush(pending: list[Arrow], buckets: list[IO[bytes]]) -> None:
    table = pa.concat_tables(pending).combine_chunks()
    homes = table["h"].to_numpy()
    for home in np.unique(homes):
        pickle.dump(table.take(np.flatnonzero(homes == home)), buckets[home])


def _rank(bucket: IO[bytes]) -> None:
    """Replace the bucket's rows with their ranks."""
    if parts := list(_replayed(bucket)):
        table = pa.concat_tables(parts)
        bucket.seek(0)
        bucket.write(ranks_within(codes(table["g"]), table["v"].to_numpy()).tobytes())
        bucket.seek(0)


def _replayed(file: IO[bytes]) -> Iterator[Any]:
    end = file.tell()
    file.seek(0)
    while file.tell() < end:
        yield pickle.load(file)
