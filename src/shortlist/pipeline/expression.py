"""The arithmetic of a blend.

Python's parser reads the text, but nothing is executed: each allowed node becomes a numpy call,
and any other node is refused.
"""

import ast
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from shortlist.errors import ModelError
from shortlist.inputs.frame import Array

MAX_LENGTH = 2000
MAX_DEPTH = 100

Reference = tuple[str, str | None]
"""A stage, and one of its outputs or None for the stage's own score."""
Lookup = Callable[[Reference], Array]
_Term = Callable[[Lookup], Any]

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_FUNCTIONS: dict[str, tuple[Callable[..., Any], int | None]] = {
    "abs": (np.abs, 1),
    "clip": (np.clip, 3),
    "exp": (np.exp, 1),
    "log": (np.log, 1),
    "log1p": (np.log1p, 1),
    "max": (lambda *values: reduce(np.maximum, values), None),
    "min": (lambda *values: reduce(np.minimum, values), None),
    "sigmoid": (lambda values: 1 / (1 + np.exp(-values)), 1),
    "sqrt": (np.sqrt, 1),
}
"""Each with its number of arguments. None is two or more."""


@dataclass(frozen=True)
class Expression:
    references: frozenset[Reference]
    term: _Term

    def evaluate(self, lookup: Lookup) -> Array:
        """In float64. What has no value, such as 0 / 0, is NaN."""
        with np.errstate(all="ignore"):
            values: Array = self.term(lookup)
        return values


def parse_expression(text: str) -> Expression:
    if len(text) > MAX_LENGTH:
        raise ModelError(f"expected a blend of at most {MAX_LENGTH} characters, found {len(text)}")
    try:
        tree = ast.parse(" ".join(text.strip().splitlines()), mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else "it cannot be parsed"
        raise ModelError(f"expected arithmetic, found {text[:80]!r}: {reason}") from None
    references: set[Reference] = set()
    term = _term(tree.body, references, 0)
    if not references:
        raise ModelError(f"expected a blend of earlier stages, found none named in {text[:80]!r}")
    return Expression(frozenset(references), term)


def _term(node: ast.expr, references: set[Reference], depth: int) -> _Term:
    if depth > MAX_DEPTH:
        raise ModelError(f"expected a blend nested at most {MAX_DEPTH} deep")
    if isinstance(node, ast.Constant) and type(node.value) in (int, float):
        number = np.float64(repr(node.value))
        if not np.isfinite(number):
            raise ModelError("expected finite numbers in the blend, found one that overflows")
        return lambda _: number
    if reference := _reference(node):
        references.add(reference)
        return lambda lookup: np.asarray(lookup(reference), np.float64)
    function, operands = _operation(node)
    terms = [_term(operand, references, depth + 1) for operand in operands]
    return lambda lookup: function(*[term(lookup) for term in terms])


def _reference(node: ast.expr) -> Reference | None:
    match node:
        case ast.Name(stage):
            return stage, None
        case ast.Attribute(ast.Name(stage), output):
            return stage, output
        case ast.Subscript(ast.Name(stage), ast.Constant(str(output))):
            return stage, output
    return None


def _operation(node: ast.expr) -> tuple[Callable[..., Any], list[ast.expr]]:
    match node:
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            return _OPERATORS[type(operator)], [left, right]
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)], [operand]
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            function, count = _FUNCTIONS[name]
            if len(arguments) != (count or max(len(arguments), 2)):
                expected = count or "2 or more"
                raise ModelError(f"expected {expected} arguments to {name}, found {len(arguments)}")
            return function, arguments
    raise ModelError(
        f"the blend has something else at character {node.col_offset + 1}, where it may have "
        f"numbers, stages, + - * / ** and the functions {', '.join(_FUNCTIONS)}"
    )
