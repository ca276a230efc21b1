"""Finds the small network that attention runs at every position of a history, for one kernel.

1. It starts at `q @ M`, where `M` is built per request and gives [positions, hidden] values.
2. It grows through layers and elementwise steps that keep the positions apart.
3. It is fused only if all that leaves it is one weight per position.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from shortlist.compiler.network.terms.algebra import constant
from shortlist.compiler.network.terms.indices import first_along, positions, steady_axes
from shortlist.compiler.network.terms.term import Term, make, ordered, sources
from shortlist.inputs.frame import Array
from shortlist.runtime.network.program import Arithmetic, AttentionProgram, AttentionStep

WIDEST = 256
"""A wider layer is better left to onnxruntime's matrix product."""
MOST_STEPS = 400


@dataclass(frozen=True)
class Fusion:
    program: AttentionProgram
    rows: Sequence[Term]
    """Side by side, the floats that the kernel takes for each candidate."""
    shared: Sequence[Term]
    results: Sequence[Term]


def fuse_attention(roots: Sequence[Term], cached: Collection[Term]) -> Fusion | None:
    terms = [term for term in ordered(roots, cached.__contains__) if term not in cached]
    first = next((term for term in terms if _projects(term) and len(term.shape) == 2), None)
    if first is None:
        return None
    region = _Region(first.shape[0], cached)
    for term in terms:
        region.visit(term)
    outside = [term for term in terms if term.op != "view" and term not in region.inside]
    read = (
        part for term in (*roots, *(a for t in outside for a in t.args)) for part in sources(term)
    )
    results = [term for term in dict.fromkeys(read) if term in region.inside]
    if any(len(term.shape) > 1 for term in results):
        return None
    fusion = region.fuse(results)
    return fusion if len(fusion.program.steps) <= MOST_STEPS else None


def _projects(term: Term) -> bool:
    if term.op != "product" or term.shared or term.dtype != np.float32:
        return False
    return term.args[0].shape[:2] == (1, 1) and term.args[1].shared


class _Region:
    def __init__(self, length: int, cached: Collection[Term]) -> None:
        self.inside: dict[Term, None] = {}
        self._length, self._cached = length, cached
        self._after: set[Term] = set()
        self._steps: dict[AttentionStep, int] = {}
        self._made: dict[Term, int] = {}
        self._starts: dict[bool, dict[Term, int]] = {False: {}, True: {}}

    def visit(self, term: Term) -> None:
        follows = any(arg in self._after for arg in term.args)
        fits = term.shape[:1] == (self._length,) and len(term.shape) <= 2
        if fits and term.size <= WIDEST * self._length and self._joins(term, follows):
            self.inside[term] = None
        if follows or term in self.inside:
            self._after.add(term)

    def _joins(self, term: Term, follows: bool) -> bool:
        if not follows:
            return _projects(term)
        if term.op == "linear":
            x = term.args[0]
            return x in self.inside and len(x.shape) == 2
        return term.operator in get_args(Arithmetic) and all(map(self._readable, term.args))

    def _readable(self, arg: Term) -> bool:
        """Whether each position needs only its own part of the operand."""
        if arg.shared or arg in self.inside:
            return True
        if arg.op != "view" or arg in self._cached:
            return False
        if arg not in self._after:
            return 0 in steady_axes(arg.data)
        own = (
            positions(arg.args[0].shape).reshape(self._length, -1)
            if arg.args[0] in self.inside
            else None
        )
        index = arg.data.reshape(self._length, -1)
        if own is None or len(arg.args) > 1 or own.shape[1] not in (1, index.shape[1]):
            return False
        return bool((index == own).all())

    def fuse(self, results: Sequence[Term]) -> Fusion:
        for term in self.inside:
            self._made[term] = self._translate(term)
        rows, shared = list(self._starts[False]), list(self._starts[True])
        sizes = (sum(term.size for term in terms) for terms in (rows, shared))
        steps = tuple(self._made[term] for term in results)
        program = AttentionProgram(
            self._length, next(sizes), next(sizes), tuple(self._steps), steps
        )
        return Fusion(program, rows, shared, results)

    def _translate(self, term: Term) -> int:
        width = term.size // self._length
        if term.op == "product":
            vector, matrix = term.args
            row = self._step("row", vector.size, start=self._start(vector))
            place = {"start": self._start(matrix), "stride": width, "pitch": term.size}
            return self._step("dense", width, (row,), **place)
        operands = tuple(map(self._operand, term.args))
        if term.op == "linear":
            start = self._start(constant(term.data))
            return self._step("dense", width, operands, start=start, pitch=width)
        return self._step(term.operator, width, operands)

    def _operand(self, arg: Term) -> int:
        if arg in self._after:
            return self._made[sources(arg)[0]]
        length, width = self._length, arg.size // self._length
        if arg.op in ("view", "constant") and arg not in self._cached:
            data = arg.data.reshape(length, width)
            least: Array = first_along(data, steady_axes(data))
            length, width = least.shape
            arg = make(arg.op, arg.args, least.shape, arg.dtype, least)
        stride = width if length > 1 else 0
        return self._step(
            "shared" if arg.shared else "row", width, start=self._start(arg), stride=stride
        )

    def _start(self, term: Term) -> int:
        starts = self._starts[term.shared]
        return starts.setdefault(term, sum(other.size for other in starts))

    def _step(self, op: Any, width: int, operands: tuple[int, ...] = (), **place: int) -> int:
        return self._steps.setdefault(AttentionStep(op, width, operands, **place), len(self._steps))
