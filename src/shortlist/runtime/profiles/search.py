"""The native code that takes a request's ids to rows of a table, in one call.

    keys = the integers, the integers that the text spells, or the text's hashes
    for each id: entry = probe(the stored ids, key)
    for text: keep the entry only if its id is that very text
    for each id without an entry: the same among the added ids
    for each entry that has changed: row = where that profile is now

A table of slots has shape (2**k, 2) and is at most half full. A slot holds a key and its entry
plus one, or zeros. A search goes up from the key's first slot, four slots at a time and without a
branch. In a bucketed table those four are one cache line.

Each loop has only independent loads, so that their cache misses overlap.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

from shortlist.runtime.kernels.code import I1, I8, I32, I64, Code, Value, Variable, vector
from shortlist.runtime.kernels.headers import DATA
from shortlist.runtime.kernels.slots import SLOT_BYTES, home

UNKNOWN, REMOVED = -1, -2
INDEX_WORDS = 4
"""An index is its slots, their number, and for text its offsets and its bytes."""

Form = Literal["integers", "signed text", "unsigned text", "text"]
"""The middle two are text that is looked up among int64 or uint64 ids."""

_NO_INTEGER = -3
_AHEAD = 32
_BUCKET = 4
_GOLDEN = 0x9E3779B97F4A7C15


def emit_find(form: Form, bucketed: bool) -> Code:
    """`table` points to the stored index, the added one, the count of stored ids, the places,
    their bits, and the hash function. `rows` has three words for each id and one more: the rows,
    the count of those that are negative, and then room to work in. It and integer `ids` are
    the `id` of an array.
    """
    code = Code("find_profiles", 5)
    table, ids, text, count, rows = code.arguments
    rows = code.load(I64, rows + DATA)
    ids = code.load(I64, ids + DATA) if form == "integers" else ids
    words, end = code.words(table, 2 * INDEX_WORDS + 4), count * 8
    stored, added = words[:INDEX_WORDS], words[INDEX_WORDS:-4]
    first_added, places, bits, hash_text = words[-4:]
    keys = ids if form == "integers" else rows + end * 2 + 8
    results, decimal = _Results(rows, end, places, bits), form.endswith("signed text")
    if form == "text":
        code.call(hash_text, ids, text, keys, count)
    elif decimal:
        with code.loop(0, end, 8) as at:
            number, spelled = _parse(*_text_at(ids + at, text), form == "signed text")
            code.store(number, keys + at)
            code.store(spelled.select(number.like(0), _NO_INTEGER), rows + at)

    def fetch_slots(at: Value) -> None:
        first = _first_slot(stored[1], code.load(I64, keys + at), bucketed)
        code.prefetch(stored[0] + first * SLOT_BYTES)

    def fetch_text(at: Value) -> None:
        entry = code.load(I64, rows + at)
        start, size = _text_at(stored[2] + (entry < 0).select(at.like(0), entry) * 8, stored[3])
        code.prefetch(start)
        code.prefetch(start + size - 1)

    with _loop_fetching(end, fetch_slots) as at:
        entry = _entry(stored, code.load(I64, keys + at), bucketed)
        if decimal:
            entry = code.load(I64, rows + at).equals(0).select(entry, _NO_INTEGER)
        if form == "text":
            code.prefetch(stored[2] + entry * 8)
            code.store(entry, rows + at)
        else:
            results.give(at, entry)
    if form == "text":
        with _loop_fetching(end, fetch_text) as at:
            results.give(at, _confirmed(stored, code.load(I64, rows + at), ids + at, text))

    with code.when(results.lacking.value > 0), code.loop(0, end, 8) as at:
        before = code.load(I64, rows + at)
        code.store(before.equals(_NO_INTEGER).select(at.like(UNKNOWN), before), rows + at)
        with code.when((added[1] > 0) & before.equals(UNKNOWN)):
            entry = _entry(added, code.load(I64, keys + at), True)
            if form == "text":
                entry = _confirmed(added, entry, ids + at, text)
            results.lacking.value -= 1
            results.give(at, (entry < 0).select(entry, entry + first_added))
    results.finish()
    return code


@contextmanager
def _loop_fetching(end: Value, fetch: Callable[[Value], None]) -> Iterator[Value]:
    """A loop over the ids' offsets, which prefetches for an id that comes later."""
    with end.code.loop(0, end.minimum(_AHEAD * 8), 8) as at:
        fetch(at)
    with end.code.loop(0, end, 8) as at:
        fetch((at + _AHEAD * 8).minimum(end - 8))
        yield at


class _Results:
    """Takes the entries, and then turns those that have changed into their rows.

    A place is 0 for an unchanged profile, -1 for a removed one, or else its row plus one. `bits`
    has a bit for each entry whose place is not 0, and is small enough to stay in the cache.
    """

    def __init__(self, rows: Value, end: Value, places: Value, bits: Value) -> None:
        self._rows, self._end, self._places, self._bits = rows, end, places, bits
        self.lacking, self._listed = Variable(rows.like(0)), Variable(rows + end + 8)

    def give(self, at: Value, entry: Value) -> None:
        code = at.code
        code.store(entry, self._rows + at)
        self.lacking.value += entry >> 63
        with code.when(self._places.differs(0)):
            # Masks, because a branch on whether a profile has changed cannot be predicted.
            known = (entry >> 63) - 1
            byte = code.load(I8, self._bits + ((entry & known) >> 3)).to(I64)
            bit = (byte >> (entry & 7)) & known & 1
            code.prefetch(self._places + entry * bit * 4)
            code.store(at, self._listed.value)
            self._listed.value += bit * 8

    def finish(self) -> None:
        code = self._rows.code
        with code.loop(self._rows + self._end + 8, self._listed.value, 8) as listed:
            target = self._rows + code.load(I64, listed)
            row = code.load(I32, self._places + code.load(I64, target) * 4).to(I64, signed=True) - 1
            code.store(row, target)
            self.lacking.value += row >> 63
        code.store(self.lacking.value, self._rows + self._end)


def emit_insert() -> Code:
    """Gives each key its number in a bucketed table, unless that holds the key already."""
    code = Code("insert_profiles", 5)
    slots, size, keys, numbers, count = code.arguments
    with code.loop(0, count * 8, 8) as at:
        key = code.load(I64, keys + at)
        index = Variable(_first_slot(size, key, True))

        def slot() -> Value:
            return slots + (index.value & (size - 1)) * SLOT_BYTES

        def taken_by_another() -> Value:
            held, number = code.words(slot(), 2)
            return number.differs(0) & held.differs(key)

        with code.as_long_as(taken_by_another):
            index.value += 1
        with code.when(code.load(I64, slot() + 8).equals(0)):
            code.store(key, slot())
            code.store(code.load(I64, numbers + at) + 1, slot() + 8)
    return code


def _first_slot(size: Value, key: Value, bucketed: bool) -> Value:
    if not bucketed:
        return home(size, key)
    return ((((key ^ (key >> 32)) * _GOLDEN) >> 32) * size) >> 32 & -_BUCKET


def _entry(index: list[Value], key: Value, bucketed: bool) -> Value:
    """The search ends after one round even in a damaged table with no empty slot."""
    code, (slots, size, *_) = key.code, index
    first = _first_slot(size, key, bucketed)
    start, found = Variable(first), Variable(key.like(0))

    def goes_on() -> Value:
        at = start.value & (size - 1)
        number, empty = (
            _in_bucket(slots + at * SLOT_BYTES, key) if bucketed else _in_slots(index, at, key)
        )
        found.value = number
        return (number | empty | (first + size - start.value) >> 63).equals(0)

    with code.as_long_as(goes_on):
        start.value += _BUCKET
    return found.value - 1


def _in_bucket(bucket: Value, key: Value) -> tuple[Value, Value]:
    """The key's number or 0, and 1 if a slot is empty. A bucket fills from its start."""
    code = key.code
    equal = code.load(vector(I64, 2 * _BUCKET), bucket).equals(key.splat(2 * _BUCKET))
    matches = equal.view(I8).to(I64) & 0b01010101
    word = code.intrinsic("llvm.cttz.i64", I64, matches | 0b01000000, code.constant(I1, 1))
    number = code.load(I64, bucket + word * 8 + 8) & matches.differs(0).to(I64, signed=True)
    return number, (code.load(I64, bucket + _BUCKET * SLOT_BYTES - 8) - 1) >> 63


def _in_slots(index: list[Value], first: Value, key: Value) -> tuple[Value, Value]:
    """The same for slots that may wrap around the table's end."""
    number, empty = key.like(0), key.like(0)
    for step in range(_BUCKET):
        held, own = key.code.words(index[0] + ((first + step) & (index[1] - 1)) * SLOT_BYTES, 2)
        number |= own & held.equals(key).to(I64, signed=True)
        empty |= (own - 1) >> 63
    return number, empty


def _text_at(offsets: Value, text: Value) -> tuple[Value, Value]:
    start, end = offsets.code.words(offsets, 2)
    return text + start, end - start


def _confirmed(index: list[Value], entry: Value, offsets: Value, text: Value) -> Value:
    """Two texts can share a hash, so only the text itself says whose entry this is."""
    code, difference = entry.code, Variable(entry.like(0))
    with code.when(entry > -1):
        own, own_size = _text_at(index[2] + entry * 8, index[3])
        wanted, size = _text_at(offsets, text)
        difference.value = own_size ^ size
        with code.when(own_size.equals(size) & (size > 7)), code.loop(0, size, 8) as at:
            last = at.minimum(size - 8)
            difference.value |= code.load(I64, own + last) ^ code.load(I64, wanted + last)
        with code.when(own_size.equals(size) & (size < 8)), code.loop(0, size) as at:
            difference.value |= (code.load(I8, own + at) ^ code.load(I8, wanted + at)).to(I64)
    return difference.value.equals(0).select(entry, UNKNOWN)


def _parse(start: Value, size: Value, signed: bool) -> tuple[Value, Value]:
    """The integer, and whether the text is its plain decimal form, as `inputs.ids` defines it."""
    code, sign_bit = start.code, -(1 << 63)
    number, sound = Variable(size.like(0)), Variable((size > 0) & (size < 21))
    with code.when(sound.value):
        negative = code.load(I8, start).equals(ord("-")) & (size > 1)
        first = start + negative.to(I64)
        sound.value = code.load(I8, first).differs(ord("0")) | size.equals(1)
        with code.loop(first, start + size) as at:
            digit = (code.load(I8, at) - ord("0")).to(I64)
            larger = number.value * 10 + digit
            room = (number.value > -1) & (number.value < 2**64 // 10 + 1)
            wrapped = number.value.equals(2**64 // 10) & (digit > 5)
            sound.value &= (digit < 10) & room & wrapped.equals(0)
            number.value = larger
        if signed:
            sound.value &= (number.value > -1) | (negative & number.value.equals(sign_bit))
            number.value = negative.select(number.value.like(0) - number.value, number.value)
        else:
            sound.value &= negative.equals(0)
    return number.value, sound.value
