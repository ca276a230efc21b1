"""Request bodies within limits, and JSON in both directions.

Content-Type is never looked at: `curl -d` sends a form's, and tritonclient sends none.
"""

import asyncio
from contextlib import nullcontext
from functools import partial
from io import BytesIO
from typing import Any

import numpy as np
import orjson
import simdjson
from aiohttp import hdrs, web
from pydantic_core import from_json

from shortlist.errors import InputError, TooLargeError
from shortlist.server.admission.inflating import check_coding, check_size, inflate
from shortlist.server.admission.tickets import TICKET
from shortlist.server.core import Core, decoding_costs

MAX_CONTAINERS = 2_000_000
"""Lists and objects in one body. Empty ones take 20 times their size once parsed."""
_MOST_CHUNKS = 24
_PARTS_BYTES = 2 << 20
_JSON_COSTS = decoding_costs()

CORE = web.AppKey("core", Core)


async def read_body(request: web.Request) -> bytes:
    """Decompressed and within the limits. It returns when it is this request's turn."""
    core, ticket = request.app[CORE], TICKET.get()
    coding = request.headers.get(hdrs.CONTENT_ENCODING, "identity").lower()
    if coding != "identity":
        check_coding(coding)
    stream, seconds = request.content, core.settings.peer_timeout
    chunks: list[bytes] = []
    earlier = BytesIO()
    try:
        async with nullcontext() if stream.is_eof() else asyncio.timeout(seconds):
            while not stream.at_eof():
                chunk, _ = await stream.readchunk()
                chunks.append(chunk)
                if len(chunks) == _MOST_CHUNKS:  # Joining a long body would hold it twice.
                    earlier.writelines(chunks)
                    chunks.clear()
                ticket.received += len(chunk)
                if ticket.received > ticket.size:
                    check_size(ticket.received, core.settings.max_message_bytes)
                    core.gate.reserve(ticket, ticket.received)
    except TimeoutError:
        raise InputError(f"expected the whole body within {seconds:g} seconds") from None
    await core.gate.turn(ticket)
    if earlier.tell():
        earlier.writelines(chunks)
    body = earlier.getvalue() or b"".join(chunks)
    if coding == "identity":
        return body
    chunks.clear()
    return await inflate(body, core.settings.max_message_bytes, core.gate, ticket)


async def read_json(request: web.Request) -> dict[str, Any]:
    body = await read_body(request)
    return await request.app[CORE].decode(partial(parse_json, body), len(body), _JSON_COSTS)


def parse_json(text: bytes) -> dict[str, Any]:
    """Unlike orjson, this parser takes the NaN that Python clients write. It nests 200 deep."""
    if len(text) > MAX_CONTAINERS and text.count(b"[") + text.count(b"{") > MAX_CONTAINERS:
        raise TooLargeError(f"expected at most {MAX_CONTAINERS} lists and objects in the JSON")
    try:
        value = _parse_in_parts(text) if len(text) > _PARTS_BYTES else _parse(text)
    except ValueError as error:
        reason = str(error).replace("recursion limit exceeded", "nested too deep")
        raise InputError(f"expected the body as JSON: {reason}") from None
    if not isinstance(value, dict):
        raise InputError("expected the body as a JSON object, in { }")
    return value


def _parse(text: bytes) -> Any:
    return from_json(text, cache_strings="keys")


def _parse_in_parts(text: bytes) -> Any:
    """A parser holds the interpreter lock, so one long call on a thread would stop the loop too."""

    def convert(value: Any, depth: int) -> Any:
        # Looking a key up walks the object, so only small ones are taken apart.
        if isinstance(value, simdjson.Object) and depth < 2 and len(set(value)) == len(value) < 300:
            return {key: convert(value[key], depth + 1) for key in value}
        if isinstance(value, simdjson.Array) and depth < 2:
            return [convert(element, depth + 1) for element in value]
        return _parse(value.mini) if isinstance(value, simdjson.Array | simdjson.Object) else value

    try:
        document = simdjson.Parser().parse(text)
    except (ValueError, RuntimeError):
        return _parse(text)  # It takes NaN, and says where the text is wrong.
    return convert(document, 0)


def to_json(value: object) -> bytes:
    """NaN and the infinities become null."""
    return orjson.dumps(value, np.ndarray.tolist, orjson.OPT_SERIALIZE_NUMPY)


def json_reply(value: object, status: int = 200) -> web.Response:
    return web.Response(body=to_json(value), status=status, content_type="application/json")
