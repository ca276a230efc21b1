"""Hashes a column of categories, taking an unknown spelling of a known value for that value.

`3`, `3.0` and `3.00` are one value, and so are `1`, `True` and `true`. A spelling that the model
knows always stands for itself. Leading zeros and other digits after the point are kept, because
`007` is not `7` among postcodes, nor `3.10` `3.1` among versions.
"""

import numpy as np

from shortlist.inputs.columns import as_column
from shortlist.inputs.frame import Array, Arrow
from shortlist.runtime.kernels.code import I8, I16, I64, Code, Value, Variable
from shortlist.runtime.kernels.hashing import hash_function, hash_text, text_buffers
from shortlist.runtime.kernels.jit import address, compiled
from shortlist.runtime.kernels.slots import build_slots, probe

_BOOLEANS = ("1", "1.0", "True", "true", "TRUE"), ("0", "0.0", "False", "false", "FALSE")
_MOST_DIGITS = 15
"""A longer number may have lost digits on its way through a float."""
_FEW_KEYS = 4096
_PROBED_NUMBERS = 10_000


class Spellings:
    """`known` holds the model's keys: int64 hashes, cut to their signed low `bits`."""

    def __init__(self, known: Array, bits: int) -> None:
        self._shift, self._known = 64 - bits, known
        spelled, meant = [known], [known]
        for words in _BOOLEANS:
            keys = self._keys_as_spelled(words)
            if len(own := keys[np.isin(keys, known)]):
                spelled.append(keys)
                meant.append(np.full(len(keys), own[0]))
        self._slots, self._meant = build_slots(np.concatenate(spelled)), np.concatenate(meant)
        tables = address(self._slots), len(self._slots), address(self._meant)
        options = self._shift, self._may_know_decimals(), hash_function().address
        self._fields = np.array([*tables, *options], np.int64)
        self._run = compiled(_emit).call

    def keys(self, column: Arrow) -> Array:
        """The int64 key of each value of a large_string array. A null's key means nothing."""
        keys = np.empty(len(column), np.int64)
        if len(keys):
            self._run(address(self._fields), *text_buffers(column), address(keys), len(keys))
        return keys

    def _keys_as_spelled(self, words: tuple[str, ...]) -> Array:
        return hash_text(as_column(words)).view(np.int64) << self._shift >> self._shift

    def _may_know_decimals(self) -> bool:
        """Among many short hashes, trying `3.0` for every new id `3` would find some by chance."""
        if not self._shift or len(self._known) <= _FEW_KEYS:
            return True
        plain, decimal = (
            self._keys_as_spelled(tuple(f"{number}{end}" for number in range(_PROBED_NUMBERS)))
            for end in ("", ".0")
        )
        return bool(np.isin(decimal, self._known).sum() > np.isin(plain, self._known).sum())


def _emit() -> Code:
    code = Code("spellings", 5)
    fields, offsets, text, keys, count = code.arguments
    slots, size, meant, shift, decimals, hasher = code.words(fields, 6)
    span, hashed, copy = code.local(16), code.local(8), code.local(_MOST_DIGITS + 3)

    def narrowed(at: Value) -> Value:
        return (code.load(I64, at) << shift).signed_shift(shift)

    def place(key: Value) -> Value:
        """The key's row plus one, or zero."""
        return code.load(I64, probe(slots, size, key) + 8)

    def try_spelling(found: Variable, start: Value, end: Value) -> None:
        code.store(start, span)
        code.store(end, span + 8)
        code.call(hasher, span, span.like(0), hashed, span.like(1))
        found.value = place(narrowed(hashed))

    code.call(hasher, offsets, text, keys, count)
    with code.loop(0, count) as row:
        key = narrowed(keys + row * 8)
        code.store(key, keys + row * 8)
        start, end = (text + offset for offset in code.words(offsets + row * 8, 2))
        point, whole = _whole_number(start, end)
        with code.when(whole | (end - start).equals(4) | (end - start).equals(5)):
            found = Variable(place(key))
            with code.when(found.value.equals(0) & whole & (point < end)):
                try_spelling(found, start, point)
            with code.when(found.value.equals(0) & whole & decimals.differs(0)):
                with code.loop(0, point - start) as at:
                    code.store(code.load(I8, start + at), copy + at)
                after = copy + (point - start)
                code.store(code.constant(I16, int.from_bytes(b".0", "little")), after)
                try_spelling(found, copy, after + 2)
            with code.when(found.value.differs(0)):
                code.store(code.load(I64, meant + found.value * 8 - 8), keys + row * 8)
    return code


def _whole_number(start: Value, end: Value) -> tuple[Value, Value]:
    """Where the digits end, and whether the text is like `-12`, `12.` or `12.00`."""
    first = _skip(start, end.minimum(start + 1), "-", "-")
    point = _skip(first, end.minimum(first + _MOST_DIGITS), "0", "9")
    fraction = _skip(point, end.minimum(point + 1), ".", ".")
    last = _skip(fraction, (fraction > point).select(end, point), "0", "0")
    return point, (point > first) & last.equals(end)


def _skip(start: Value, end: Value, lowest: str, highest: str) -> Value:
    """The address of the first byte outside this range of characters, or `end`."""
    code, at, stop = start.code, Variable(start), Variable(end)
    with code.as_long_as(lambda: at.value < stop.value):
        byte = code.load(I8, at.value)
        inside = (byte > ord(lowest) - 1) & (byte < ord(highest) + 1)
        stop.value = inside.select(stop.value, at.value)
        at.value += inside.to(I64)
    return at.value
