"""The form on which the algebra works: what a network computes for one row.

A term has no batch axis, so nothing written with terms can mix rows. Equal terms are the same
object, which merges duplicate lookups. Build them with the functions of `algebra.py`.
"""

import enum
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from math import prod
from operator import or_
from typing import Any, Literal
from weakref import WeakValueDictionary

import numpy as np
from xxhash import xxh3_128_digest

from shortlist.compiler.network.terms.indices import Shape, positions
from shortlist.inputs.frame import Array


class Varies(enum.IntFlag):
    """The scopes of the inputs that a value depends on."""

    NEVER = 0
    USER = 1
    ITEM = 2
    CONTEXT = 4
    CANDIDATE = 8


REQUEST = Varies.USER | Varies.CONTEXT
STORED = {"user": Varies.USER, "item": Varies.ITEM}
STAGES = np.array([0, 1, 2, 8, 4, 4, 8, 8, *[8] * 8])
"""By `Varies`: the widest scope in which the value can be computed."""

Op = Literal["input", "constant", "view", "map", "lookup", "linear", "product", "maximum", "call"]


@dataclass(frozen=True, eq=False, repr=False)
class Term:
    op: Op
    """
    input     `detail` is its `Input`
    constant  `data` is its value
    view      `data` indexes the flattened arguments, laid end to end
    map       `detail` is an elementwise `Operator`; the arguments have the term's shape
    lookup    the rows of the table `data` for some ids
    linear    [..., K] times the weights `data` of [K, N]
    product   [G, M, K] times [G, K, N]
    maximum   the largest along the last axis
    call      `detail` is an `OpaqueCall` of the source's own nodes
    """
    args: tuple["Term", ...]
    shape: Shape
    dtype: np.dtype[Any]
    data: Array
    detail: Any
    varies: Varies
    exact: bool
    """Whether it holds inputs that no weights have touched.

    Those may be huge and close, as in `now - uploaded`. The source subtracts them without error,
    so such a sum is never reordered or multiplied out.
    """

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def stage(self) -> Varies:
        return Varies(int(STAGES[self.varies]))

    @property
    def shared(self) -> bool:
        """Whether all candidates of a request have the same value."""
        return self.varies in REQUEST

    @property
    def operator(self) -> str:
        return str(self.detail.name) if self.op == "map" else ""

    @property
    def row_width(self) -> int:
        """What a lookup gives for one id, or a layer or a maximum for one row."""
        return 1 if self.op == "maximum" else int(self.data.shape[1])

    @cached_property
    def elements(self) -> Array:
        """What each element depends on, which may be less than the whole term does."""
        if self.op == "view":
            return np.asarray(np.concatenate([a.elements.ravel() for a in self.args])[self.data])
        if self.op == "map":
            return np.asarray(reduce(or_, (arg.elements for arg in self.args)))
        if self.op in ("lookup", "linear", "maximum"):
            inputs = self.args[0].elements.reshape(self.size // self.row_width, -1)
            rows: Array = np.bitwise_or.reduce(inputs, 1)
            return rows.repeat(self.row_width).reshape(self.shape)
        if self.op == "product":
            left = np.bitwise_or.reduce(self.args[0].elements, 2, keepdims=True)
            right = np.bitwise_or.reduce(self.args[1].elements, 1, keepdims=True)
            return np.reshape(left | right, self.shape)
        return np.broadcast_to(np.uint8(self.varies), self.shape)


@dataclass(frozen=True)
class Operator:
    name: str
    attributes: tuple[tuple[str, Any], ...] = ()


_NO_DATA = np.empty(0)
_TERMS: WeakValueDictionary[Hashable, Term] = WeakValueDictionary()


def make(
    op: Op,
    args: Sequence[Term],
    shape: Shape,
    dtype: np.dtype[Any],
    data: Array = _NO_DATA,
    detail: Hashable = None,
    varies: Varies = Varies.NEVER,
) -> Term:
    """The term exactly as given, with no simplification."""
    varies = reduce(or_, (arg.varies for arg in args), varies)
    key = (op, tuple(args), shape, dtype, fingerprint(data), detail, varies)
    flags = [arg.exact for arg in args if arg.varies]
    exact = op == "input" or (op == "view" and any(flags)) or (op == "map" and all(flags))
    term = _TERMS.setdefault(key, Term(op, tuple(args), shape, dtype, data, detail, varies, exact))
    _ = term.elements  # Now, while the arguments have theirs, so that no recursion is deep.
    return term


def fingerprint(data: Array) -> Hashable:
    """Equal for equal arrays. A large read-only one is a weight, and is known by its address."""
    if data.nbytes >= 1 << 20 and not data.flags.writeable and data.flags.c_contiguous:
        return data.shape, data.dtype, data.ctypes.data
    return data.shape, data.dtype, xxh3_128_digest(np.ascontiguousarray(data).data)


def ordered(roots: Iterable[Term], stop: Callable[[Term], bool] = lambda _: False) -> list[Term]:
    """Every term under the roots, arguments first. It does not look inside where `stop` holds."""
    done: dict[Term, None] = {}
    stack = [(root, False) for root in roots][::-1]
    while stack:
        term, visited = stack.pop()
        if visited or stop(term):
            done[term] = None
        elif term not in done:
            stack.append((term, True))
            stack += [(arg, False) for arg in reversed(term.args) if arg not in done]
    return list(done)


def sources(term: Term) -> tuple[Term, ...]:
    """The computed terms whose elements this one holds."""
    return term.args if term.op == "view" else (term,)


def shared_elements(term: Term) -> Array:
    """Which elements are the same for all candidates of a request."""
    return np.asarray(term.elements & int(Varies.ITEM | Varies.CANDIDATE) == 0)


def source_index(term: Term) -> Array:
    """Where each element lies in `sources(term)`, laid end to end."""
    return term.data if term.op == "view" else positions(term.shape)


def reused(roots: Sequence[Term]) -> set[Term]:
    """The terms that more than one computation reads."""
    reads = [arg for term in ordered(roots) if term.op != "view" for arg in term.args]
    uses = Counter(source for term in (*reads, *roots) for source in sources(term))
    return {term for term, count in uses.items() if count > 1}
