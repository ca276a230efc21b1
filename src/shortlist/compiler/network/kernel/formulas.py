"""Spells ONNX's elementwise operators with the few functions that the kernel has."""

from collections.abc import Callable
from math import pi, sqrt
from typing import Any, TypeAlias

import numpy as np

from shortlist.compiler.network.terms.term import Term
from shortlist.runtime.network.kernel.program import Instruction

Formula: TypeAlias = "int | float | tuple[Any, ...]"
"""An operand's number, a float, or a function's name followed by its arguments."""

_SAME = "Add Sub Mul Div Max Min Greater Equal Where Relu Abs Sqrt Exp Log Sigmoid Tanh Erf"


def _gelu(x: Formula, approximate: str = "none") -> Formula:
    inner: Formula = ("Erf", ("Mul", x, sqrt(0.5)))
    if approximate == "tanh":
        cubic = ("Mul", x, ("Add", 1.0, ("Mul", ("Mul", x, x), 0.044715)))
        inner = ("Tanh", ("Mul", cubic, sqrt(2 / pi)))
    return "Mul", ("Mul", x, 0.5), ("Add", inner, 1.0)


def _leaky(x: Formula, alpha: Formula = 0.01) -> Formula:
    return "Where", x, x, ("Mul", x, alpha)


def _elu(x: Formula, alpha: float = 1.0) -> Formula:
    return "Where", x, x, ("Mul", ("Sub", ("Exp", x), 1.0), alpha)


def _softplus(x: Formula) -> Formula:
    return "Add", ("Relu", x), ("Log", ("Add", 1.0, ("Exp", ("Mul", ("Abs", x), -1.0))))


def _hard_sigmoid(x: Formula, alpha: float = 0.2, beta: float = 0.5) -> Formula:
    return "Min", ("Relu", ("Add", ("Mul", x, alpha), beta)), 1.0


_SPELLINGS: dict[str, Callable[..., Formula]] = {
    "Neg": lambda x: ("Mul", x, -1.0),
    "Reciprocal": lambda x: ("Div", 1.0, x),
    "Less": lambda a, b: ("Greater", b, a),
    "GreaterOrEqual": lambda a, b: ("Max", ("Greater", a, b), ("Equal", a, b)),
    "LessOrEqual": lambda a, b: ("Max", ("Greater", b, a), ("Equal", a, b)),
    "Not": lambda x: ("Sub", 1.0, x),
    "And": lambda a, b: ("Mul", a, b),
    "Or": lambda a, b: ("Max", a, b),
    "IsNaN": lambda x: ("Sub", 1.0, ("Equal", x, x)),
    "Gelu": _gelu,
    "LeakyRelu": _leaky,
    "PRelu": _leaky,
    "Elu": _elu,
    "Selu": lambda x, alpha=1.6732632, gamma=1.050701: ("Mul", _elu(x, alpha), gamma),
    "Softplus": _softplus,
    "Softsign": lambda x: ("Div", x, ("Add", ("Abs", x), 1.0)),
    "Mish": lambda x: ("Mul", x, ("Tanh", _softplus(x))),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: ("Mul", x, _hard_sigmoid(x, 1 / 6)),
}


def has_formula(term: Term) -> bool:
    return term.operator in (*_SAME.split(), *_SPELLINGS, "Cast")


def formula(term: Term, arguments: list[Formula]) -> Formula:
    """For a map of floats and truth values."""
    if term.operator == "Cast":
        (x,) = arguments
        return ("Sub", 1.0, ("Equal", x, 0.0)) if term.dtype == np.bool_ else x
    if term.operator in _SPELLINGS:
        return _SPELLINGS[term.operator](*arguments, **dict(term.detail.attributes))
    return term.operator, *arguments


def instructions(whole: Formula, operands: int) -> tuple[Instruction, ...]:
    """In order, and each only once."""
    lines: dict[Instruction, int] = {}
    seen: dict[int, int] = {}

    def number(part: Formula) -> int:
        if isinstance(part, int):
            return part
        if id(part) not in seen:
            line = (
                Instruction(part[0], tuple(map(number, part[1:])))
                if isinstance(part, tuple)
                else Instruction("Number", number=part)
            )
            seen[id(part)] = lines.setdefault(line, operands + len(lines))
        return seen[id(part)]

    number(whole)
    return tuple(lines)
