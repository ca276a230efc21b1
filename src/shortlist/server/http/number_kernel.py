"""Emits a parser for a JSON list of numbers, or a list of such lists.

A general parser mispredicts a branch at the sign and at the length of each number. This one finds
a number's parts from bit masks of 32 bytes, and adds up its digits in one vector:

    for each number:
        mantissa, power = its digits as an integer, and the power of ten that scales them
        if both are exact in float64: one division gives the rounded result
        else: multiply by 10^power in 64 bits, and round both ends of the possible error
        if they differ, or the number is unusual: note its place for the caller to parse

It reads up to `PADDING` bytes on either side of the text, which must be zeros.
"""

from collections.abc import Callable
from fractions import Fraction
from functools import cache

import numpy as np
from llvmlite import ir

from shortlist.inputs.frame import Array
from shortlist.runtime.kernels.code import F64, I1, I8, I16, I32, I64, Code, Value, Variable, vector
from shortlist.runtime.kernels.isa import chosen
from shortlist.runtime.kernels.jit import compiled

PADDING = 64
_LANES = 32
_BYTES = vector(I8, _LANES)
_MOST_POWER, _EXACT_POWER = 130, 22
_MASKS, _TENS, _FACTORS = 0, 2 * _LANES, 2 * _LANES + 8 * (_EXACT_POWER + 1)
"""Where the parts of `tables` start."""
_BLANKS = sum(1 << byte for byte in b" \t\r\n")


@cache
def tables() -> Array:
    """Masks of the last n bytes; exact powers of ten; each power as 64 bits and an exponent."""
    factors = []
    for power in range(-_MOST_POWER, _MOST_POWER + 1):
        value = Fraction(10) ** power
        shift = value.numerator.bit_length() - value.denominator.bit_length() - 64
        shift += value / Fraction(2) ** shift >= 2**64
        factors += [int(value / Fraction(2) ** shift), shift % 2**64]
    tens = np.array([float(10**power) for power in range(_EXACT_POWER + 1)])
    parts = bytes(_LANES), b"\xff" * _LANES, tens.tobytes(), np.array(factors, np.uint64).tobytes()
    return np.frombuffer(b"".join(parts), np.uint8)


class _Reader:
    def __init__(self, code: Code, start: Value, constants: Value) -> None:
        self.code, self._constants, self.at = code, constants, Variable(start)

    def byte(self, address: Value) -> Value:
        return self.code.load(I8, address).to(I64)

    def take(self) -> Value:
        """The next byte. Blanks after it are passed too."""
        taken = self.byte(self.at.value)
        self.at.value += 1
        self.skip_blanks()
        return taken

    def skip_blanks(self) -> None:
        def blank() -> Value:
            byte = self.byte(self.at.value)
            return (byte < 33) & (byte.like(_BLANKS) >> (byte & 63)).to(I1)

        with self.code.as_long_as(blank):
            self.at.value += 1

    def number(self, out: Value) -> Value:
        """Store the number that starts here and pass it. Returns whether that was done rightly."""
        code, start = self.code, self.at.value
        text = code.load(_BYTES, start)
        length = self._first(((text < ord("-")) | (text > ord("9"))).view(I32).to(I64) | 1 << 31)
        signed = self.byte(start).equals(ord("-")).to(I64)
        marks = (text < ord("0")).view(I32).to(I64) & (length.like(1) << length) - 1 ^ signed
        point = self._first(marks | length.like(1) << length)
        whole, has_point = point - signed, marks.differs(0)
        decimals = has_point.select(length - point - 1, 0)
        usual = (
            (whole > 0)
            & (length < 31)
            & (whole.equals(1) | self.byte(start + signed).differs(ord("0")))
            & (marks & marks - 1).equals(0)
            & (marks.equals(0) | self.byte(start + point).equals(ord(".")) & (decimals > 0))
        )
        self.at.value = start + length
        mantissa, fits = self._digits(
            start + length, has_point.select(decimals, whole), whole + decimals
        )
        power, done = Variable(decimals * -1), Variable(usual & fits)
        with code.when((self.byte(self.at.value) | 32).equals(ord("e"))):
            self._exponent(power, done)
        size = self._scaled(mantissa, power.value, done, self.at.value.equals(start + point))
        code.store(size.view(I64) | signed << 63, out)
        with code.when(length.equals(0)):
            self._missing(out, done)
        return done.value

    def _first(self, bits: Value) -> Value:
        return self.code.intrinsic("llvm.cttz.i64", I64, bits, self.code.constant(I1, 1))

    def _digits(self, end: Value, after_point: Value, count: Value) -> tuple[Value, Value]:
        """The digits before `end` as an integer, and whether it fits in 63 bits."""
        code, masks = self.code, self._constants + _MASKS
        last, every = code.load(_BYTES, masks + after_point), code.load(_BYTES, masks + count)
        late, early = code.load(_BYTES, end - _LANES), code.load(_BYTES, end - (_LANES + 1))
        sums = (late & last | early & (every ^ last)) & 15
        for kind, bits, scale in (I16, 8, 10), (I32, 16, 100), (I64, 32, 10_000):
            pairs = sums.view(vector(kind, _LANES * 4 // bits))
            sums = (pairs & (1 << bits) - 1) * scale + (pairs >> bits)
        top, high, middle, low = map(sums.lane, range(4))
        return high * 10**16 + middle * 10**8 + low, top.equals(0) & (high < 922)

    def _exponent(self, power: Variable, done: Variable) -> None:
        """Of one or two digits."""
        sign = self.byte(self.at.value + 1)
        at = self.at.value + 1 + (sign.equals(ord("-")) | sign.equals(ord("+"))).to(I64)
        digits = [self.byte(at + place) - ord("0") for place in range(3)]
        first, second, third = ((digit > -1) & (digit < 10) for digit in digits)
        size = second.select(digits[0] * 10 + digits[1], digits[0])
        power.value += first.select(sign.equals(ord("-")).select(size * -1, size), 0)
        done.value &= first & ((second & third) ^ 1)
        self.at.value = at + first.to(I64) + (first & second).to(I64)

    def _scaled(self, mantissa: Value, power: Value, done: Variable, integer: Value) -> Value:
        code = self.code
        exact = (mantissa < 2**53) & (power < 1) & (power > -1 - _EXACT_POWER)
        ten = code.load(F64, self._constants + _TENS + exact.select(power * -8, 0))
        result = Variable(mantissa.to(F64) / ten)
        # Long numbers are exact by chance, so they all go this way, which the CPU can foresee.
        with code.when(((exact ^ 1) | (mantissa > 10**12)) & mantissa.differs(0)):
            factor, shift = code.words(self._constants + _FACTORS + (power + _MOST_POWER) * 16, 2)
            zeros = code.intrinsic("llvm.ctlz.i64", I64, mantissa, code.constant(I1, 1))
            wide = ir.IntType(128)
            product = ((mantissa << zeros).to(wide) * factor.to(wide) >> 66).to(I64)
            low, high = (product - 1).to(F64), (product + 2).to(F64)
            # A float would round a long integer, which may be an id or a category.
            done.value &= exact | low.equals(high) & (integer ^ 1)
            scale = (shift - zeros + (66 + 1023) << 52).view(F64)
            result.value = exact.select(result.value, low * scale)
        return result.value

    def _missing(self, out: Value, done: Variable) -> None:
        word = self.code.load(I32, self.at.value).to(I64)
        null = word.equals(int.from_bytes(b"null", "little"))
        nan = (word & 0xFFFFFF).equals(int.from_bytes(b"NaN", "little"))
        self.code.store(self.code.constant(F64, float("nan")), out)
        self.at.value += null.to(I64) * 4 + nan.to(I64) * 3
        done.value = null | nan

    def skip_token(self, start: Value) -> None:
        def inside() -> Value:
            byte = self.byte(self.at.value)
            return (byte > 32) & byte.differs(ord(",")) & byte.differs(ord("]"))

        self.at.value = start
        with self.code.as_long_as(inside):
            self.at.value += 1


@cache
def parser() -> Callable[..., None]:
    """Compiled for this CPU at first use."""
    features = chosen().features
    counting = ("bmi", "bmi2", "lzcnt") if "avx2" in features or "avx512f" in features else ()
    return compiled(_emit_parser, features=features + counting).call


def _emit_parser() -> Code:
    """parse(text, tables, values, notes, most notes, report).

    `values` needs room for two more than the text has commas, or than half its bytes plus the
    notes. A note is a value's position and the addresses of its start and end. The report is the
    address at which a well-formed list ended, or 0; the number of values; the width of its rows,
    or 0 if it is flat; and the number of notes.
    """
    code = Code("parse_numbers", 6)
    text, constants, values, notes, most_notes, report = code.arguments
    reader, zero = _Reader(code, text, constants), code.constant(I64, 0)
    count, width, noted, mark = Variable(zero), Variable(zero), Variable(zero), Variable(zero)
    good = Variable(reader.take().equals(ord("[")))
    nested = reader.byte(reader.at.value).equals(ord("["))

    def goes_on() -> Value:
        return mark.value.equals(ord(",")) & good.value

    mark.value = zero.like(ord(","))
    with code.as_long_as(goes_on):
        with code.when(nested):
            good.value &= reader.take().equals(ord("["))
        first = count.value
        with code.as_long_as(goes_on):
            start = reader.at.value
            with code.when(reader.number(values + count.value * 8) ^ 1):
                reader.skip_token(start)
                good.value &= noted.value < most_notes
                with code.when(good.value):
                    for place, word in enumerate([count.value, start, reader.at.value]):
                        code.store(word, notes + noted.value * 24 + 8 * place)
                    noted.value += 1
            count.value += 1
            reader.skip_blanks()
            mark.value = reader.take()
        with code.when(nested):
            length = count.value - first
            good.value &= mark.value.equals(ord("]")) & (
                first.equals(0) | length.equals(width.value)
            )
            width.value, mark.value = length, reader.take()
    end = (good.value & mark.value.equals(ord("]"))).select(reader.at.value, 0)
    for place, word in enumerate([end, count.value, width.value, noted.value]):
        code.store(word, report + 8 * place)
    return code
