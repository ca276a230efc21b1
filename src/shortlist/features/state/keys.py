"""Ids and field values as 64-bit codes, and the store's keys made of them.

An integer is its own code, and so is its plain decimal text. Other text is hashed.
"""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from unicodedata import normalize

import numpy as np
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from shortlist.errors import InputError
from shortlist.inputs.casts import is_text
from shortlist.inputs.frame import Array, Arrow, Column, Unreadable
from shortlist.schema import Id

ABSENT = -(2**63)
"""The code of a null or of empty text. Nothing is ever stored under it."""
Texts = Mapping[int, str]
"""The text behind each code that is a hash."""

_DECIMAL = re.compile(r"0|-?[1-9][0-9]{0,18}")


def code_of(value: Id | None) -> int:
    if value is None or value == "":
        return ABSENT
    number = int(value) if isinstance(value, int) or _DECIMAL.fullmatch(value) else ABSENT
    if ABSENT < number < -ABSENT:
        return number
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
            return _whole(column, name)
        if column.dtype != np.uint64:
            return column.astype(np.int64, copy=False)
    arrow: Arrow = column
    # numpy makes Python strings faster than Arrow does.
    values = (arrow.to_numpy(zero_copy_only=False) if is_text(arrow) else arrow).tolist()
    codes = {value: code_of(value) for value in set(values)}
    if texts is not None:
        texts.update((code, str(v)) for v, code in codes.items() if str(v) != str(code))
    return np.fromiter(map(codes.__getitem__, values), np.int64, len(values))


def _whole(numbers: Array, name: str) -> Array:
    """pandas makes floats of a column of integers that has a gap."""
    missing = np.isnan(numbers)
    exact = 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
    wrong = ~missing & ((numbers != np.trunc(numbers)) | (np.abs(numbers) >= exact))
    if wrong.any():
        row = int(wrong.argmax())
        raise InputError(f"expected an integer or text, found the float {numbers[row]}", row, name)
    return np.where(missing, np.float64(ABSENT), numbers).astype(np.int64)


def spelled(codes: Array, texts: Texts) -> list[str]:
    return [texts.get(code) or str(code) for code in codes.tolist()]


@lru_cache(4096)
def tag(*words: str) -> bytes:
    """Stands in a key for what the key means, so that a new meaning never finds old records."""
    return xxh3_64_digest(repr(words).encode())[:7]


def make_keys(prefix: bytes, parts: Sequence[Array]) -> Array:
    """Byte strings of one length: the prefix, then a code from each part. Parts are broadcast."""
    keys = np.empty((*np.broadcast_shapes(*(part.shape for part in parts)), len(parts) + 1), ">i8")
    keys[..., 0] = int.from_bytes(prefix, signed=True)
    for place, part in enumerate(parts, 1):
        keys[..., place] = part
    return keys.view(f"V{keys.shape[-1] * 8}")[..., 0]


def counter_keys(by: tuple[str, ...], codes: Mapping[str, Array]) -> Array:
    return make_keys(b"c" + tag(*by), [codes[name] for name in by])


def distinct(keys: Array) -> tuple[Array, Array]:
    """The keys in order without repeats, and the place of each key among them."""
    words = np.ascontiguousarray(keys).view(np.int64).reshape(len(keys), -1)
    order = np.lexsort(words.byteswap().T[::-1])
    first = np.append(True, (words[order[1:]] != words[order[:-1]]).any(axis=1))
    places = np.empty(len(keys), np.intp)
    places[order] = first.cumsum() - 1
    return keys[order[first]], places
