"""The elementwise functions of the network kernel, on vectors of float32.

Each is within a few units of the last place (`Erf`, of 1's), and gives NaN for NaN. A truth value
is 1 or 0.
"""

from collections.abc import Callable, Sequence
from math import factorial, inf, log, nan, pi, sqrt

from shortlist.runtime.kernels.code import F32, I32, Value, vector

ROUNDER = 1.5 * 2**23
"""Adding this to a small number leaves the nearest integer in the lowest bits."""
_LOG_2 = 0.693359375, log(2) - 0.693359375
"""In two parts, of which the first times an exponent is exact."""


def multiply_add(a: Value, b: Value, c: Value) -> Value:
    return _intrinsic("fmuladd", a, b, c)


def larger(a: Value, b: Value) -> Value:
    return ((a > b) | a.is_nan()).select(a, b)


def clamped(x: Value, low: float, high: float) -> Value:
    x = (x.like(low) > x).select(x.like(low), x)
    return (x.like(high) < x).select(x.like(high), x)


def bits(x: Value) -> Value:
    return x.view(vector(I32, x.lanes))


def _intrinsic(name: str, *values: Value) -> Value:
    first = values[0]
    return first.code.intrinsic(f"llvm.{name}.v{first.lanes}f32", first.type, *values)


def _truth(mask: Value, like: Value) -> Value:
    return mask.select(like.like(1), 0)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant comes first."""
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = multiply_add(total, x, x.like(coefficient))
    return total


def _exp(x: Value) -> Value:
    """`2 ** n * exp(r)` with `|r| < 0.35`. A result too small for full precision is 0."""
    within = clamped(x, -86, 89)
    shifted = multiply_add(within, x.like(1 / log(2)), x.like(ROUNDER))
    n = shifted - ROUNDER
    r = multiply_add(n, x.like(-_LOG_2[1]), multiply_add(n, x.like(-_LOG_2[0]), within))
    # The series is doubled and the power halved, so that the largest float is in reach.
    series = _polynomial(r, [2 / factorial(power) for power in range(8)])
    return (x < -86).select(x.like(0), series * ((bits(shifted) + 126) << 23).view(x.type))


def _log(x: Value) -> Value:
    """`n * log(2) + 2 * atanh((m - 1) / (m + 1))`, for `x = 2 ** n * m` with `m` near 1."""
    tiny = x < 2**-126
    normal = bits(tiny.select(x * 2**24, x))
    exponent = (normal + (0x3F800000 - 0x3F3504F3)) >> 23
    m = (normal - ((exponent - 127) << 23)).view(x.type)
    n = exponent.to(F32) - tiny.select(x.like(151), 127)
    s = (m - 1) / (m + 1)
    series = s * _polynomial(s * s, [2 / odd for odd in (1, 3, 5, 7, 9)])
    result = multiply_add(n, x.like(_LOG_2[0]), multiply_add(n, x.like(_LOG_2[1]), series))
    special = x.equals(0).select(x.like(-inf), (x > 0).select(x, nan))
    return ((x > 0) & (x < inf)).select(result, special)


def _tanh(x: Value) -> Value:
    size = _intrinsic("fabs", x)
    far = x.like(1) - x.like(2) / (_exp(size + size) + 1)
    near = size * _polynomial(x * x, [1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835])
    return _intrinsic("copysign", (size < 0.3).select(near, far), x)


def _erf(x: Value) -> Value:
    """Formula 7.1.26 of Abramowitz and Stegun's handbook, and the Taylor series near 0."""
    size, square = _intrinsic("fabs", x), x * x
    t = x.like(1) / multiply_add(size, x.like(0.3275911), x.like(1))
    tail = t * _polynomial(t, [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429])
    terms = [(-1) ** n / factorial(n) / (2 * n + 1) * 2 / sqrt(pi) for n in range(4)]
    far = x.like(1) - tail * _exp(square * -1)
    return _intrinsic("copysign", (size < 0.25).select(size * _polynomial(square, terms), far), x)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Div": lambda a, b: a / b,
    "Max": larger,
    "Min": lambda a, b: ((a < b) | a.is_nan()).select(a, b),
    "Greater": lambda a, b: _truth(a > b, a),
    "Equal": lambda a, b: _truth(a.equals(b), a),
    "Where": lambda test, a, b: (test > 0).select(a, b),
    "Relu": lambda x: (x.like(0) > x).select(x.like(0), x),
    "Abs": lambda x: _intrinsic("fabs", x),
    "Sqrt": lambda x: _intrinsic("sqrt", x),
    "Exp": _exp,
    "Log": _log,
    "Sigmoid": lambda x: x.like(1) / (_exp(x * -1) + 1),
    "Tanh": _tanh,
    "Erf": _erf,
}
