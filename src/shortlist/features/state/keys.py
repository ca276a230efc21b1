"""Ids and field values as 64-bit codes, and the store's keys made of them.

An integer is its own code, and so is its plain decimal text (the rule of `inputs.ids`). Other text
is hashed, and so is an integer that int64 cannot hold.

    q USER TAG            a session queue; TAG stands for the action
    u USER TAG CODES...   the counters by the user and other fields; TAG stands for the fields
    c TAG CODES...        the counters by fields that do not include the user
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from unicodedata import normalize

import numpy as np
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from shortlist.errors import InputError
from shortlist.inputs.casts import is_text
from shortlist.inputs.frame import Array, Arrow, Column, Unreadable
from shortlist.inputs.ids import as_integers, as_text, from_floats
from shortlist.schema import Id

ABSENT = -(2**63)
"""The code of a null or of empty text. Nothing is ever stored under it."""
Texts = Mapping[int, str]
"""The text behind each code that is a hash."""
QUEUE, USER_COUNTERS, COUNTERS = b"q", b"u", b"c"
USER_END = 9
"""Where the user's code ends in a key that has one."""

_INT64 = np.dtype(np.int64)
_LONGEST_INTEGER = 20
_FEW = 64
"""Up to this many strings, Python is quicker than Arrow's functions."""
_STARTS_NUMBER = np.isin(np.arange(256), list(b"-0123456789"))


def code_of(value: Id | None) -> int:
    if value is None or value == "":
        return ABSENT
    if isinstance(value, str) and len(value) <= _LONGEST_INTEGER and value.lstrip("-").isdigit():
        with suppress(ValueError):
            value = int(value) if str(int(value)) == value else value
    if isinstance(value, int) and ABSENT < value < -ABSENT:
        return value
    return xxh3_64_intdigest(str(value).encode(errors="surrogatepass")) + ABSENT


def plain_action(name: str) -> str:
    """Unlike an id, an action is a word: "Like" and "like" are one."""
    return normalize("NFKC", name).strip().casefold()


def as_codes(column: Column, name: str, texts: dict[int, str] | None = None) -> Array:
    """The code of each value. The text behind each hash is added to `texts`."""
    if isinstance(column, Unreadable):
        raise InputError(column.reason, column=name)
    if isinstance(column, np.ndarray):
        if column.ndim != 1:
            raise InputError("expected an integer or text, found a list", column=name)
        if column.dtype.kind == "f":
            integers, missing = from_floats(column, name)
            return np.where(missing, ABSENT, integers)
        if column.dtype != np.uint64 or not (column >> 63).any():
            return column.astype(np.int64, copy=False)
    arrow: Arrow = column
    if len(arrow) <= _FEW:
        return _each_code(arrow.tolist(), texts)
    distinct = (arrow if is_text(arrow) else as_text(arrow).cast("large_string")).fill_null("")
    distinct = distinct.dictionary_encode()
    codes: Array = _text_codes(distinct.dictionary, texts)[distinct.indices.to_numpy()]
    return codes


def _each_code(values: list[Id | None], texts: dict[int, str] | None) -> Array:
    codes = list(map(code_of, values))
    if texts is not None:
        pairs = zip(codes, map(str, values), strict=True)
        texts.update(pair for pair in pairs if pair[0] != ABSENT and str(pair[0]) != pair[1])
    return np.array(codes, np.int64)


def _text_codes(strings: Arrow, texts: dict[int, str] | None) -> Array:
    """`code_of` for each of some strings, none of them null."""
    if len(strings) <= _FEW:
        return _each_code(strings.tolist(), texts)
    encoded = as_bytes(strings)
    hashes = np.fromiter(map(xxh3_64_intdigest, encoded), np.uint64, len(encoded))
    codes, hashed = hashes.view(np.int64) ^ ABSENT, np.ones(len(encoded), bool)
    ends = np.frombuffer(strings.buffers()[1], np.int64, len(strings) + 1, 8 * strings.offset)
    firsts = np.frombuffer(strings.buffers()[2], np.uint8).take(ends[:-1], mode="clip")
    sizes = np.diff(ends)
    if (_STARTS_NUMBER[firsts] & (sizes <= _LONGEST_INTEGER)).any():
        integers, fits = as_integers(strings, _INT64)
        hashed = ~fits | (integers == ABSENT)
        codes = np.where(hashed, codes, integers)
    codes[sizes == 0] = ABSENT
    if texts is not None:
        hashed &= sizes > 0
        names = strings.to_numpy(zero_copy_only=False)[hashed].tolist()
        texts.update(zip(codes[hashed].tolist(), names, strict=True))
    return codes


def as_bytes(strings: Arrow) -> list[bytes]:
    """numpy makes the Python objects faster than Arrow does."""
    encoded: list[bytes] = strings.view("large_binary").to_numpy(zero_copy_only=False).tolist()
    return encoded


def spelled(codes: Array, texts: Texts) -> list[str]:
    return [texts[code] if code in texts else str(code) for code in codes.tolist()]


@lru_cache(4096)
def tag(*words: str) -> bytes:
    """Stands in a key for what the key means, so that a new meaning never finds old records."""
    return xxh3_64_digest(repr(words).encode())[:7]


def code_bytes(code: int) -> bytes:
    return code.to_bytes(8, signed=True)


def queue_keys(action: str, users: Array) -> Array:
    return _keys(QUEUE + bytes(8) + tag(action), [1], [users])


def counter_keys(by: tuple[str, ...], codes: Mapping[str, Array]) -> Array:
    """The user, if it is among the fields, is the first of them."""
    parts, places = [codes[name] for name in by], [8 * (at + 1) for at in range(len(by))]
    if "user" not in by:
        return _keys(COUNTERS + tag(*by) + bytes(8 * len(by)), places, parts)
    template = USER_COUNTERS + bytes(8) + tag(*by) + bytes(8 * len(by) - 8)
    return _keys(template, [1, *places[1:]], parts)


def _keys(template: bytes, places: Sequence[int], parts: Sequence[Array]) -> Array:
    """Byte strings like the template, with a code of each part at its place. Parts broadcast."""
    shape, size = max((part.shape for part in parts), default=()), len(template)
    data = bytearray(template) * (shape[0] if shape else 1)
    for place, part in zip(places if data else (), parts, strict=False):
        np.ndarray(shape, ">i8", data, place, (size,) * len(shape))[...] = part
    return np.ndarray(shape, f"V{size}", data)
