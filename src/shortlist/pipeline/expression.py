"""The expressions of blends and filters.

Python's parser reads the text, but nothing is executed: each allowed node becomes a numpy call,
and any other node is refused. As in SQL, a comparison with a missing value is neither true nor
false, so a condition is compiled for one of the two questions "is it true?" and "is it false?".
"""

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from shortlist.errors import ModelError
from shortlist.inputs.casts import as_numbers, as_text
from shortlist.inputs.columns import as_column
from shortlist.inputs.frame import Unreadable
from shortlist.pipeline.functions import (
    ACROSS,
    ARITHMETIC,
    Value,
    equal,
    holds_text,
    member,
    nonzero,
    present,
    too_large_for_floats,
    unrounded,
)

MAX_LENGTH = 2000
MAX_DEPTH = 100

Reference = tuple[str, str | None]
"""A name and, for a stage with several outputs, one of them."""
AS_LIST = "[]"
"""In place of the output, it asks a lookup for the list that follows `in`."""
Lookup = Callable[[Reference], Value]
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
_ORDERINGS: dict[type[ast.AST], tuple[np.ufunc, np.ufunc]] = {
    ast.Lt: (np.greater_equal, np.less),
    ast.LtE: (np.greater, np.less_equal),
    ast.Gt: (np.less_equal, np.greater),
    ast.GtE: (np.less, np.greater_equal),
}
"""Where each is false, and where it is true."""
_TRUTHS = {"true": True, "false": False}
_FUNCTIONS = sorted([*ARITHMETIC, "missing", "where"])


@dataclass
class Uses:
    """What an expression reads, by what it does with it. A name can be in several."""

    numbers: set[Reference] = field(default_factory=set)
    values: set[Reference] = field(default_factory=set)
    """Only compared, so they may be numbers or text."""
    texts: set[Reference] = field(default_factory=set)
    """Those of `values` that are compared with text."""
    lists: set[Reference] = field(default_factory=set)
    across: bool = False
    """Whether it compares the candidates with each other."""

    @property
    def every(self) -> set[Reference]:
        return self.numbers | self.values | self.lists


@dataclass(frozen=True, eq=False)
class Expression:
    uses: Uses
    term: _Term

    def evaluate(self, lookup: Lookup) -> Any:
        """A blend gives float64, with NaN for such as 0 / 0. A condition gives bools.

        The result has a single value if all that it reads is shared by the candidates.
        """
        with np.errstate(all="ignore"):
            return self.term(lookup)


def parse_expression(text: str, *, condition: bool = False) -> Expression:
    if len(text) > MAX_LENGTH:
        raise ModelError(f"expected at most {MAX_LENGTH} characters, found {len(text)}")
    try:
        tree = ast.parse(" ".join(text.strip().splitlines()), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = "it cannot be parsed"
        if isinstance(error, SyntaxError):
            reason = error.msg + (f" at character {error.offset}" if error.offset else "")
        raise ModelError(f"expected an expression, found {text[:80]!r}: {reason}") from None
    _check_depth(tree)
    compiler = _Compiler()
    term = compiler.truth(tree, True) if condition else compiler.number(tree)
    if not compiler.uses.every:
        raise ModelError(f"expected a stage or an input, found none named in {text[:80]!r}")
    return Expression(compiler.uses, term)


def _check_depth(tree: ast.AST) -> None:
    level = [tree]
    for _ in range(MAX_DEPTH + 2):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise ModelError(f"expected an expression nested at most {MAX_DEPTH} deep")


class _Compiler:
    """Turns each node into a function of the lookup, and notes the names that it meets."""

    def __init__(self) -> None:
        self.uses = Uses()

    def number(self, node: ast.expr) -> _Term:
        """As float64. A condition is 1 where it is true, and else 0."""
        if isinstance(constant := _constant(node), int | float):
            number = np.float64(constant)
            return lambda _: number
        if _is_condition(node):
            truth = self.truth(node, True)
            return lambda lookup: np.asarray(truth(lookup), np.float64)
        if _reference(node):
            read = self._as_given(node, self.uses.numbers)
            return lambda lookup: np.asarray(read(lookup), np.float64)
        function: Callable[..., Any]
        match node:
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                function, terms = _OPERATORS[type(operator)], [*map(self.number, (left, right))]
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                function, terms = _OPERATORS[type(sign)], [self.number(operand)]
            case ast.Call(ast.Name("where"), arguments, []):
                _count(node, "where", 3, 3)
                function = np.where
                terms = [self.truth(arguments[0], True), *map(self.number, arguments[1:])]
            case ast.Call(ast.Name(name), arguments, []) if name in ARITHMETIC:
                function, least, most = ARITHMETIC[name]
                _count(node, name, least, most)
                self.uses.across |= name in ACROSS
                terms = [*map(self.number, arguments)]
            case _:
                raise _misplaced(
                    node,
                    "a number, a name, + - * / **, a comparison, and, or, not, or one of the "
                    f"functions {', '.join(_FUNCTIONS)}",
                )
        return lambda lookup: function(*[term(lookup) for term in terms])

    def truth(self, node: ast.expr, wanted: bool) -> _Term:
        """Where the condition is known to be `wanted`. A number is true unless it is 0."""
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                return self.truth(operand, not wanted)
            case ast.BoolOp(operator, operands):
                parts = [self.truth(operand, wanted) for operand in operands]
                return _joined(parts, every=isinstance(operator, ast.And) == wanted)
            case ast.Compare(first, operators, rest):
                pairs = zip(operators, pairwise([first, *rest]), strict=True)
                return _joined([self._compare(op, *pair, wanted) for op, pair in pairs], wanted)
            case ast.Call(ast.Name("missing"), arguments, []):
                _count(node, "missing", 1, 1)
                value = self._as_given(arguments[0], self.uses.values)
                return lambda lookup: present(value(lookup)) != wanted
        number = self._as_given(node, self.uses.numbers)
        return lambda lookup: nonzero(number(lookup), wanted)

    def _compare(self, operator: ast.cmpop, left: ast.expr, right: ast.expr, wanted: bool) -> _Term:
        if type(operator) in _ORDERINGS:
            holds = _ORDERINGS[type(operator)][wanted]
            low = self._operand(left, right, self.uses.numbers)
            high = self._operand(right, left, self.uses.numbers)
            return lambda lookup: holds(low(lookup), high(lookup))
        if isinstance(operator, ast.Is | ast.IsNot):
            raise _misplaced(right, "==, != or missing(...) instead of `is`")
        if any(isinstance(_constant(n), str) for side in (left, right) for n in _entries(side)):
            self.uses.texts.update(filter(None, map(_reference, (left, right))))
        value = self._operand(left, right, self.uses.values)
        wanted = wanted == isinstance(operator, ast.Eq | ast.In)
        if isinstance(operator, ast.Eq | ast.NotEq):
            other = self._operand(right, left, self.uses.values)
            return lambda lookup: equal(value(lookup), other(lookup), wanted)
        members = self._list(right)
        return lambda lookup: member(value(lookup), members(lookup), wanted)

    def _operand(self, node: ast.expr, other: ast.expr, uses: set[Reference]) -> _Term:
        """One side of a comparison. A price of 9.99 equals 9.99, even if it was once a float32."""
        term = self._as_given(node, uses)
        decimals = [
            number
            for number in map(_constant, _entries(other))
            if isinstance(number, float) and abs(number) < 1e7
            if float(str(np.float32(number))) == number != float(np.float32(number))
        ]
        return (lambda lookup: unrounded(term(lookup), decimals)) if decimals else term

    def _as_given(self, node: ast.expr, uses: set[Reference]) -> _Term:
        """A name or a constant in its own type, so that no id is rounded."""
        numeric = uses is self.uses.numbers
        constant = _constant(node)
        if constant is not None and not (numeric and isinstance(constant, str)):
            return lambda _: constant
        if (reference := _reference(node)) is None:
            return self.number(node)
        uses.add(reference)

        def read(lookup: Lookup) -> Value:
            value = lookup(reference)
            if type(value) is np.ndarray or isinstance(value, int | float):
                return value
            if not numeric and (holds_text(value) or too_large_for_floats(value)):
                return value if isinstance(value, str) else as_text(value)
            return as_numbers(as_column([value]) if isinstance(value, str) else value, reference[0])

        return read

    def _list(self, node: ast.expr) -> _Term:
        if reference := _reference(node):
            self.uses.lists.add(reference)
            return lambda lookup: lookup((reference[0], AS_LIST))
        entries = [_constant(entry) for entry in _entries(node)]
        members = as_column(entries)
        listed = isinstance(node, ast.List | ast.Tuple | ast.Set)
        if not listed or None in entries or isinstance(members, Unreadable):
            raise _misplaced(node, "a list of numbers or of strings, a list input or a session")
        return lambda _: members


def _joined(parts: list[_Term], every: bool) -> _Term:
    if len(parts) == 1:
        return parts[0]
    join = np.logical_and if every else np.logical_or
    return lambda lookup: reduce(join, [part(lookup) for part in parts])


def _is_condition(node: ast.expr) -> bool:
    match node:
        case ast.Compare() | ast.BoolOp() | ast.UnaryOp(ast.Not()) | ast.Call(ast.Name("missing")):
            return not (isinstance(node, ast.Call) and node.keywords)
    return False


def _constant(node: ast.expr) -> int | float | str | None:
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.Constant(int(number) | float(number)):
            if not np.isfinite(np.float64(repr(+number))):
                raise _misplaced(node, "a finite number")
            return +number if abs(number) < 2**64 else float(number)
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float()) as operand):
            return -_constant(operand)  # type: ignore[operator]
        case ast.Name(name) if name in _TRUTHS:
            return int(_TRUTHS[name])
    return None


def _entries(node: ast.expr) -> list[ast.expr]:
    return node.elts if isinstance(node, ast.List | ast.Tuple | ast.Set) else [node]


def _reference(node: ast.expr) -> Reference | None:
    match node:
        case ast.Name(name) if name not in _TRUTHS:
            return name, None
        case ast.Attribute(ast.Name(stage), output):
            return stage, output
        case ast.Subscript(ast.Name(stage), ast.Constant(str(output))):
            return stage, output
        case ast.Call(ast.Name("input"), [ast.Constant(str(name))], []):
            return name, None
    return None


def _count(call: ast.Call, name: str, least: int, most: int | None) -> None:
    if not least <= len(call.args) <= (most or MAX_LENGTH):
        expected = most or f"{least} or more"
        raise _misplaced(call, f"{expected} arguments to {name}, and not {len(call.args)}")


def _misplaced(node: ast.expr, expected: str) -> ModelError:
    found = ast.unparse(node)[:40]
    return ModelError(f"at character {node.col_offset + 1}, {found!r}: expected {expected}")
