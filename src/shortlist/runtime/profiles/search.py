"""The native code that takes a request's ids to rows of a table, in one call.

    keys = the integers, the integers that the text spells, or the text's hashes
    for each id: entry = probe(the stored ids, key)
    for text: keep the entry only if its id is that very text
    for each id without an entry: the same among the added ids
    for each entry: row = where that profile is now

A table of slots has shape (2**k, 2) and is at most half full. A slot holds a key and its entry
plus one, or zeros. A search goes up from the key's first slot, four slots at a time and without a
branch. In a bucketed table those four are one cache line.

Each loop has only independent loads, so that their cache misses overlap.
"""

from typing import Literal

from shortlist.runtime.kernels.code import I8, I32, I64, Code, Value, Variable
from shortlist.runtime.kernels.slots import SLOT_BYTES, home

UNKNOWN, REMOVED = -1, -2
INDEX_WORDS = 4
"""An index is its slots, their number, and for text its offsets and its bytes."""

Form = Literal["integers", "signed text", "unsigned text", "text"]
"""The middle two are text that is looked up among int64 or uint64 ids."""

_AHEAD = 32
_BUCKET = 4
_GOLDEN = 0x9E3779B97F4A7C15


def emit_find(form: Form, bucketed: bool) -> Code:
    """`table` points to the stored index, the added one, the count of stored ids, the places,
    their bits, and the hash function. `rows` has room for the rows, the count of those that are
    negative, and then the keys of text.
    """
    code = Code("find_profiles", 5)
    table, ids, text, count, rows = code.arguments
    words = code.words(table, 2 * INDEX_WORDS + 4)
    stored, added = words[:INDEX_WORDS], words[INDEX_WORDS:-4]
    first_added, places, bits, hash_text = words[-4:]
    keys = ids if form == "integers" else rows + count * 8 + 8
    decimal = form.endswith("signed text")
    if form == "text":
        code.call(hash_text, ids, text, keys, count)
    elif decimal:
        with code.loop(0, count * 8, 8) as at:
            number, spelled = _parse(*_text_at(ids + at, text), form == "signed text")
            code.store(number, keys + at)
            code.store(spelled.select(number.like(0), REMOVED), rows + at)

    def fetch(at: Value) -> None:
        first = _first_slot(stored[1], code.load(I64, keys + at), bucketed)
        code.prefetch(stored[0] + first * SLOT_BYTES)

    with code.loop(0, count.minimum(_AHEAD) * 8, 8) as at:
        fetch(at)
    # Until the last loop, REMOVED marks text that spells no integer.
    with code.loop(0, count * 8, 8) as at:
        fetch((at + _AHEAD * 8).minimum(count * 8 - 8))
        entry = _entry(stored, code.load(I64, keys + at), bucketed)
        if decimal:
            entry = code.load(I64, rows + at).equals(0).select(entry, REMOVED)
        if form == "text":
            code.prefetch(stored[2] + entry * 8)
        code.store(entry, rows + at)
    if form == "text":
        with code.loop(0, count * 8, 8) as at:
            later = code.load(I64, rows + (at + _AHEAD * 8).minimum(count * 8 - 8))
            code.prefetch(
                stored[3] + code.load(I64, stored[2] + (later < 0).select(at.like(0), later) * 8)
            )
            code.store(_confirmed(stored, code.load(I64, rows + at), ids + at, text), rows + at)

    with code.when(added[1] > 0), code.loop(0, count * 8, 8) as at:  # noqa: SIM117
        with code.when(code.load(I64, rows + at).equals(UNKNOWN)):
            entry = _entry(added, code.load(I64, keys + at), True)
            if form == "text":
                entry = _confirmed(added, entry, ids + at, text)
            code.store((entry < 0).select(entry, entry + first_added), rows + at)
    _finish(rows, count, places, bits)
    return code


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


def _finish(rows: Value, count: Value, places: Value, bits: Value) -> None:
    """A place is 0 for an unchanged profile, -1 for a removed one, or else its row plus one.

    `bits` has a bit for each entry whose place is not 0. It is small enough to stay in the cache.
    """
    code, lacking = rows.code, Variable(rows.like(0))
    with code.loop(0, count * 8, 8) as at:
        entry = code.load(I64, rows + at)
        row = Variable((entry < 0).select(entry.like(UNKNOWN), entry))
        with code.when(places.differs(0) & (entry > -1)):
            # Masks, because a branch on whether a profile has changed cannot be predicted.
            bit = (code.load(I8, bits + (entry >> 3)).to(I64) >> (entry & 7)) & 1
            changed = entry.like(0) - bit
            place = code.load(I32, places + (entry & changed) * 4).to(I64, signed=True)
            row.value = entry + ((place - 1 - entry) & changed)
        code.store(row.value, rows + at)
        lacking.value += row.value >> 63
    code.store(lacking.value, rows + count * 8)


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
        number, empty = key.like(0), key.like(0)
        for step in range(_BUCKET):
            at = (
                (start.value & (size - 1)) + step if bucketed else (start.value + step) & (size - 1)
            )
            held, own = code.words(slots + at * SLOT_BYTES, 2)
            number |= own & held.equals(key).to(I64, signed=True)
            # A bucket fills from its start.
            if not bucketed or step == _BUCKET - 1:
                empty |= (own - 1) >> 63
        found.value = number
        return (number | empty | (first + size - start.value) >> 63).equals(0)

    with code.as_long_as(goes_on):
        start.value += _BUCKET
    return found.value - 1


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
