"""Request bodies within limits, and JSON in both directions.

Content-Type is never looked at: `curl -d` sends a form's, and tritonclient sends none.
"""

import asyncio
import zlib
from typing import Any

import numpy as np
import orjson
from aiohttp import hdrs, web
from pydantic_core import from_json

from shortlist.errors import InputError, OverloadedError, TooLargeError, preview
from shortlist.server.core import Core

MAX_CONTAINERS = 2_000_000
"""Lists and objects in one body. Empty ones take 20 times their size once parsed."""
BODY_SECONDS = 60
_LARGE_JSON_BYTES = 4 << 20
_REST_SECONDS = 0.005
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class Intake:
    """Bounds the bytes that are arriving or waiting to be parsed, over all connections."""

    def __init__(self, most_each: int, most_in_all: int) -> None:
        self.most_each = most_each
        self._room = max(most_in_all, most_each)
        self._turn = asyncio.Lock()

    async def receive(self, request: web.Request) -> bytes:
        _check_size(request.content_length or 0, self.most_each)
        stream, chunks, size = request.content, [], 0
        if stream.is_eof():
            body = stream.read_nowait()
            _check_size(len(body), self.most_each)
            return body
        try:
            async with asyncio.timeout(BODY_SECONDS):
                while chunk := await stream.readany():
                    chunks.append(chunk)
                    size += len(chunk)
                    self._room -= len(chunk)
                    _check_size(size, self.most_each)
                    self._check_room()
        except TimeoutError:
            raise InputError(f"expected the whole body within {BODY_SECONDS} seconds") from None
        finally:
            self._room += size
        return b"".join(chunks)

    async def wait_to_parse(self, size: int) -> None:
        """Large JSON goes one body at a time, so that other calls are answered between two.

        A thread would not free the loop, since the parser holds the interpreter lock throughout.
        """
        if size < _LARGE_JSON_BYTES:
            return
        self._room -= size
        try:
            self._check_room()
            async with self._turn:
                await asyncio.sleep(_REST_SECONDS)
        finally:
            self._room += size

    def _check_room(self) -> None:
        if self._room < 0:
            raise OverloadedError("too many bodies are arriving; try again later")


CORE = web.AppKey("core", Core)
INTAKE = web.AppKey("intake", Intake)


async def read_body(request: web.Request) -> bytes:
    """Decompressed, and no larger than the server's limit on messages."""
    intake = request.app[INTAKE]
    body = await intake.receive(request)
    encoding = request.headers.get(hdrs.CONTENT_ENCODING, "identity").lower()
    if encoding == "identity":
        return body
    if encoding not in ("gzip", "deflate"):
        raise InputError(f"expected Content-Encoding gzip or deflate, found {preview([encoding])}")
    return await asyncio.to_thread(_inflate, body, intake.most_each)


def _inflate(body: bytes, most: int) -> bytes:
    stream = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        inflated = stream.decompress(body, most + 1)
    except zlib.error as error:
        raise InputError(f"the body cannot be decompressed: {error}") from None
    _check_size(len(inflated), most)
    if not stream.eof or stream.unused_data:
        raise InputError("expected one whole compressed stream, found less or more")
    return inflated


def _check_size(size: int, most: int) -> None:
    if size > most:
        raise TooLargeError(
            f"expected a body of at most {most} bytes after decompression; split the request"
        )


async def read_json(request: web.Request) -> dict[str, Any]:
    body = await read_body(request)
    await request.app[INTAKE].wait_to_parse(len(body))
    return parse_json(body)


def parse_json(text: bytes) -> dict[str, Any]:
    """Unlike orjson, this parser takes the NaN that Python clients write. It nests 200 deep."""
    if len(text) > MAX_CONTAINERS and text.count(b"[") + text.count(b"{") > MAX_CONTAINERS:
        raise TooLargeError(f"expected at most {MAX_CONTAINERS} lists and objects in the JSON")
    try:
        value = from_json(text, cache_strings="keys")
    except ValueError as error:
        reason = str(error).replace("recursion limit exceeded", "nested too deep")
        raise InputError(f"expected the body as JSON: {reason}") from None
    if not isinstance(value, dict):
        raise InputError("expected the body as a JSON object, in { }")
    return value


def to_json(value: object) -> bytes:
    """NaN and the infinities become null."""
    return orjson.dumps(value, np.ndarray.tolist, orjson.OPT_SERIALIZE_NUMPY)


def json_reply(value: object, status: int = 200) -> web.Response:
    return web.Response(body=to_json(value), status=status, content_type="application/json")
