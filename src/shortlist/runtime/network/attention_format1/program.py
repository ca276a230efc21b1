"""What the attention kernel computes for one candidate at one position of a history."""

from dataclasses import dataclass
from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

Arithmetic = Literal["Add", "Sub", "Mul", "Div", "PRelu", "Relu", "Sigmoid", "Sqrt", "Neg"]
OPERANDS = {"row": 0, "shared": 0, "Add": 2, "Sub": 2, "Mul": 2, "Div": 2, "PRelu": 2}
"""Any other step has one."""


@dataclass(frozen=True)
class AttentionStep:
    """A vector of `width` floats. One of width 1 broadcasts.

    row     the candidate's own floats, from `start`
    shared  the request's floats, from `start + position * stride`
    dense   its operand times a matrix that starts there, and whose rows are `pitch` apart
    """

    op: Literal["row", "shared", "dense"] | Arithmetic
    width: PositiveInt
    operands: tuple[NonNegativeInt, ...] = ()
    """Earlier steps."""
    start: NonNegativeInt = 0
    stride: NonNegativeInt = 0
    pitch: NonNegativeInt = 0


@dataclass(frozen=True)
class AttentionProgram:
    positions: PositiveInt
    row_floats: PositiveInt
    shared_floats: PositiveInt
    steps: tuple[AttentionStep, ...]
    results: tuple[NonNegativeInt, ...]
    """Steps of width 1: the attention weights."""

    def __post_init__(self) -> None:
        """The kernel checks no bounds."""
        for at, step in enumerate(self.steps):
            if not self._fits(at, step):
                raise ValueError(f"step {at} reads what does not exist")
        if any(at >= len(self.steps) or self.steps[at].width != 1 for at in self.results):
            raise ValueError("a result is not a step of width 1")

    def _fits(self, at: int, step: AttentionStep) -> bool:
        if len(step.operands) != OPERANDS.get(step.op, 1) or any(o >= at for o in step.operands):
            return False
        widths = [self.steps[operand].width for operand in step.operands]
        end = step.start + (self.positions - 1) * step.stride + step.width
        if step.op == "row":
            return end <= self.row_floats
        if step.op in ("shared", "dense"):
            return end + (max(widths, default=1) - 1) * step.pitch <= self.shared_floats
        return all(width in (1, step.width) for width in widths)
