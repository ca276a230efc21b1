"""Parses JSON that is mostly long lists of numbers, without a Python object for each number.

A value that holds no quote and no brace is found by searching, cut out of the text, and read by
simdjson into an array. Whatever is unusual is left to the plain parser, which words the errors.
"""

import re
import secrets
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any

import numpy as np
import simdjson

from shortlist.errors import InputError
from shortlist.inputs.frame import Array
from shortlist.server.http.bodies import parse_json

_LONG_LIST = re.compile(rb'":\s{0,80}(?=\[[^"}]{1024})')
_PIECE_BYTES = 128 << 10
"""Parsed at a time. It stays in the cache, and other threads get to run between two pieces."""
_MISSING = -7.77e307
"""Stands in for null and NaN, which simdjson does not read as numbers."""
_EXACT = 2.0**53
_MARK = secrets.token_hex(8)

Holders = Callable[[dict[str, Any]], Iterable[tuple[Any, Container[str]]]]
"""The objects of a body that may hold long lists, and the keys in each that take an array."""


def parse_numbers_apart(text: bytes, holders: Holders) -> dict[str, Any]:
    """As `parse_json`, but a long list or matrix of numbers may come as an array."""
    spans: dict[str, tuple[int, int]] = {}
    parts: list[bytes] = []
    done = 0
    while found := _LONG_LIST.search(text, done):
        start = found.end()
        stop = _find(text, b'"', start, len(text))
        end = text.rfind(b"]", start, _find(text, b"}", start, stop)) + 1
        if not end:
            break
        mark = f"{_MARK}{len(spans)}"
        spans[mark] = start, end
        parts += text[done:start], b'"%b"' % mark.encode()
        done = end
    if spans:
        try:
            body = parse_json(b"".join([*parts, text[done:]]))
            for holder, array_keys in holders(body):
                _put_back(holder, array_keys, text, spans)
        except InputError:
            pass
        else:
            if not spans:
                return body
    return parse_json(text)


def _find(text: bytes, byte: bytes, start: int, end: int) -> int:
    at = text.find(byte, start, end)
    return end if at < 0 else at


def _put_back(
    holder: Any, array_keys: Container[str], text: bytes, spans: dict[str, tuple[int, int]]
) -> None:
    for key, value in holder.items() if isinstance(holder, dict) else ():
        if isinstance(value, str) and value in spans:
            start, end = spans.pop(value)
            array = _read_array(text, start, end) if key in array_keys else None
            holder[key] = parse_json(b'{"":%b}' % text[start:end])[""] if array is None else array


def _read_array(text: bytes, start: int, end: int) -> Array | None:
    """None unless it is a flat list, or rows of one length, of numbers that an array holds."""
    whole = all(text.find(byte, start, end) < 0 for byte in b".eEnN")
    code, dtype = ("i", np.int64) if whole else ("d", np.float64)
    nested, parser = text.find(b"[", start + 1, end) >= 0, simdjson.Parser()
    pieces: list[Array] = []
    widths: set[int] = set()
    for piece in _pieces(text, start, end, nested):
        missing = b"n" in piece or b"N" in piece
        if missing:
            stand_in = b" %r " % _MISSING
            piece = piece.replace(b"null", stand_in).replace(b"NaN", stand_in)
        try:
            rows: Any = parser.parse(piece)
            values = np.frombuffer(rows.as_buffer(of_type=code), dtype)
            if nested:
                widths.update(map(len, rows))
        except (ValueError, TypeError, RuntimeError):
            return None
        lists = np.count_nonzero(np.frombuffer(piece, np.uint8) == ord("[")) if nested else 0
        if missing:
            values[values == _MISSING] = np.nan
        if not len(values) or (nested and lists != len(rows) + 1) or len(widths) > 1:
            return None
        if not whole and max(np.fmax.reduce(values), -np.fmin.reduce(values)) >= _EXACT:
            return None
        pieces.append(values)
    array = np.concatenate(pieces)
    return array.reshape(-1, *widths) if nested else array


def _pieces(text: bytes, start: int, end: int, nested: bool) -> Iterator[bytes]:
    """Lists that hold the elements of this one between them."""
    view, at = memoryview(text), start + 1
    while at < end:
        cut = text.find(b"]", at + _PIECE_BYTES, end) if nested else at + _PIECE_BYTES
        cut = end - 1 if cut < 0 else _find(text, b",", cut, end - 1)
        yield b"".join((b"[", view[at:cut], b"]"))
        at = cut + 1
