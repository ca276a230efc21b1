"""CityHash64 1.0.2 of a whole column of text: CatBoost's hash, and ours for string ids.

It is emitted here because a library call per string costs ten times the hash itself.
"""

import numpy as np

from shortlist.inputs.frame import Array, Arrow
from shortlist.runtime.kernels.code import I8, I32, I64, Code, Value, Variable
from shortlist.runtime.kernels.jit import Function, address, compiled

K0, K1, K2, K3 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F, 0xC949D7C7509E6557
PAIR = 0x9DDFEA08EB382D69


def hash_text(column: Arrow) -> Array:
    """The uint64 hash of each value of a large_string array. A null's hash means nothing."""
    hashes = np.empty(len(column), np.uint64)
    if len(hashes):
        hash_function().call(*text_buffers(column), address(hashes), len(hashes))
    return hashes


def hash_function() -> Function:
    """Takes the two `text_buffers`, the address of the hashes, and their number."""
    return compiled(emit_hash_text)


def text_buffers(column: Arrow) -> tuple[int, int]:
    """The addresses of a large_string array's offsets and of its bytes."""
    _, offsets, text = column.buffers()
    return offsets.address + 8 * column.offset, 0 if text is None else text.address


def emit_hash_text() -> Code:
    code = Code("hash_text", 4)
    offsets, text, hashes, count = code.arguments
    by_length = ((1, 3, _tiny), (4, 8, _short), (9, 16, _two_words), (17, 32, _four_words))
    with code.loop(0, count) as row:
        start, end = code.words(offsets + row * 8, 2)
        size, result = end - start, Variable(code.constant(I64, K2))
        for least, most, mix in (*by_length, (33, 64, _eight_words), (65, 2**62, _long)):
            with code.when((size > least - 1) & (size < most + 1)):
                result.value = mix(text + start, text + end, size)
        code.store(result.value, hashes + row * 8)
    return code


def _word(at: Value) -> Value:
    return at.code.load(I64, at)


def _rotate(word: Value, by: Value | int) -> Value:
    return word.code.intrinsic("llvm.fshr.i64", I64, word, word, word.like(by))


def _stir(word: Value) -> Value:
    return word ^ (word >> 47)


def _pair(low: Value, high: Value) -> Value:
    return _stir((high ^ _stir((low ^ high) * PAIR)) * PAIR) * PAIR


def _tiny(start: Value, end: Value, size: Value) -> Value:
    first, middle, last = (
        start.code.load(I8, at).to(I64) for at in (start, start + (size >> 1), end - 1)
    )
    return _stir(((first + (middle << 8)) * K2) ^ ((size + (last << 2)) * K3)) * K2


def _short(start: Value, end: Value, size: Value) -> Value:
    head, tail = (start.code.load(I32, at).to(I64) for at in (start, end - 4))
    return _pair(size + (head << 3), tail)


def _two_words(start: Value, end: Value, size: Value) -> Value:
    tail = _word(end - 8)
    return _pair(_word(start), _rotate(tail + size, size)) ^ tail


def _four_words(start: Value, end: Value, size: Value) -> Value:
    a, b, c, d = _word(start) * K1, _word(start + 8), _word(end - 8) * K2, _word(end - 16) * K0
    return _pair(_rotate(a - b, 43) + _rotate(c, 30) + d, a + _rotate(b ^ K3, 20) - c + size)


def _eight_words(start: Value, end: Value, size: Value) -> Value:
    def half(at: Value, seed: Value) -> tuple[Value, Value]:
        one, last = _word(at) + seed, _word(at + 24)
        two = one + _word(at + 8)
        three = two + _word(at + 16)
        turns = _rotate(one + last, 52) + _rotate(one, 37) + _rotate(two, 7) + _rotate(three, 31)
        return three + last, turns

    front, back = half(start, (size + _word(end - 16)) * K0), half(end - 32, _word(start + 16))
    mixed = _stir((front[0] + back[1]) * K2 + (back[0] + front[1]) * K0)
    return _stir(mixed * K0 + front[1]) * K2


def _chunk(at: Value, a: Value, b: Value) -> tuple[Value, Value]:
    """Two words from 32 bytes and two seeds."""
    head, last = a + _word(at), _word(at + 24)
    body = head + _word(at + 8) + _word(at + 16)
    return body + last, _rotate(b + head + last, 21) + _rotate(body, 44) + head


def _long(start: Value, end: Value, size: Value) -> Value:
    y = _word(end - 16) ^ K1
    v0, v1 = _chunk(end - 64, size, y)
    w0, w1 = _chunk(end - 32, size * K1, size.like(K0))
    z = (_word(end - 56) ^ K0) + _stir(v1) * K1
    x = _rotate(z + _word(start), 39) * K1
    state = [Variable(word) for word in (x, _rotate(y, 33) * K1, z, v0, v1, w0, w1)]
    with start.code.loop(start, start + ((size - 1) & -64), 64) as at:
        x, y, z, v0, v1, w0, w1 = (variable.value for variable in state)
        x = (_rotate(x + y + v0 + _word(at + 16), 37) * K1) ^ w1
        y = (_rotate(y + v1 + _word(at + 48), 42) * K1) ^ v0
        z = _rotate(z ^ w0, 33)
        after = (z, y, x, *_chunk(at, v1 * K1, x + w0), *_chunk(at + 32, z + w1, y))
        for variable, word in zip(state, after, strict=True):
            variable.value = word
    x, y, z, v0, v1, w0, w1 = (variable.value for variable in state)
    return _pair(_pair(v0, w0) + _stir(y) * K1 + z, _pair(v1, w1) + x)
