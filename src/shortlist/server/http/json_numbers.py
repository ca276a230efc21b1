"""Parses JSON that is mostly long lists of numbers, without a Python object for each number.

A value that holds no quote and no brace is found by searching, cut out of the text, and read into
an array by `number_kernel`. Whatever is unusual is left to the plain parser, as are all errors.
"""

import re
import secrets
from collections.abc import Callable, Container, Iterable
from typing import Any

import numpy as np
from pydantic_core import from_json

from shortlist.errors import InputError
from shortlist.inputs.frame import Array
from shortlist.runtime.kernels.jit import address
from shortlist.server.http.bodies import parse_json
from shortlist.server.http.number_kernel import PADDING, parser, tables

_LONG_LIST = re.compile(rb'":\s{0,80}(?=\[[^"}]{256})')
_ZEROS = bytes(PADDING)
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
    """None unless it is a flat list, or rows of one length, of numbers that float64 holds."""
    padded = np.frombuffer(b"".join([_ZEROS, memoryview(text)[start:end], _ZEROS]), np.uint8)
    size = end - start
    notes = np.empty((8 + size // 64, 3), np.int64)
    # Room that is never touched costs nothing, until it is so large that it is mapped afresh.
    commas = size // 2 + len(notes) if size < 1_800_000 else np.count_nonzero(padded == ord(","))
    values, report, first = np.empty(commas + 2), np.zeros(4, np.int64), address(padded) + PADDING
    parser()(first, address(tables()), address(values), address(notes), len(notes), address(report))
    ended, count, width, noted = report.tolist()
    if ended != first + size:
        return None
    values = values[:count]
    if noted:
        spans = (notes[:noted, 1:] + (start - first)).tolist()
        try:
            unusual = [from_json(text[at:stop]) for at, stop in spans]
        except ValueError:
            return None
        if not all(type(n) is float or (type(n) is int and abs(n) < 2**53) for n in unusual):
            return None
        values[notes[:noted, 0]] = unusual
    if all(text.find(byte, start, end) < 0 for byte in b".eEnN"):
        values = values.astype(np.int64)
    return values.reshape(-1, width) if width else values
