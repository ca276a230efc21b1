"""Decompresses a body in steps, each of which reserves its bytes and waits for its turn."""

import asyncio
import zlib

from shortlist.errors import InputError, TooLargeError, preview
from shortlist.server.admission.gate import Gate
from shortlist.server.admission.tickets import Ticket

CODINGS = ("gzip", "deflate")
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_STEP_BYTES = 256 << 10


def check_size(size: int, most: int) -> None:
    if size > most:
        raise TooLargeError(
            f"the message is too large: expected at most {most} bytes after decompression; "
            "split the request"
        )


def check_coding(name: str) -> None:
    if name not in CODINGS:
        raise InputError(f"expected compression by gzip or deflate, found {preview([name])}")


async def inflate(body: bytes | memoryview, most: int, gate: Gate, ticket: Ticket) -> bytes:
    stream, size, view = zlib.decompressobj(_GZIP_OR_ZLIB), 0, memoryview(body)
    parts: list[bytes] = []
    while not stream.eof:
        if parts:
            await asyncio.sleep(0)
            await gate.turn(ticket)
        piece = view[:_STEP_BYTES]
        parts.append(_step(stream, piece, _STEP_BYTES))
        view = view[len(piece) - len(stream.unconsumed_tail) :]
        if not (piece or parts[-1]):
            break
        size += len(parts[-1])
        check_size(size, most)
        gate.reserve(ticket, len(body) + size)
    _check_whole(stream, len(view))
    return b"".join(parts)


def inflate_small(body: bytes | memoryview, most: int) -> bytes:
    """In one step, for a limit so low that no ticket is needed."""
    stream = zlib.decompressobj(_GZIP_OR_ZLIB)
    inflated = _step(stream, body, most + 1)
    check_size(len(inflated), most)
    _check_whole(stream, 0)
    return inflated


def _step(stream: "zlib._Decompress", piece: bytes | memoryview, most: int) -> bytes:
    try:
        return stream.decompress(piece, most)
    except zlib.error as error:
        raise InputError(f"the message cannot be decompressed: {error}") from None


def _check_whole(stream: "zlib._Decompress", unread: int) -> None:
    if not stream.eof or stream.unused_data or unread:
        raise InputError("expected one whole compressed stream, found less or more")
