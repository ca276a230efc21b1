"""Emits the attention kernel. A vector holds the same value for 16 candidates.

    for each block of 16 candidates:
        transpose their rows into scratch
        for each position of the history:
            for each dense step, and each step that one reads or that is broadcast:
                compute it into scratch, with the elementwise steps under it in registers
            write the results

So the [candidates, positions, hidden] tensors of the graph never exist.
"""

from collections.abc import Callable

from shortlist.runtime.kernels.code import F32, Code, Value, Variable, vector
from shortlist.runtime.network.attention_format1.program import AttentionProgram, AttentionStep
from shortlist.runtime.network.kernel.functions import FUNCTIONS, multiply_add

LANES = 16
TILE = 6
"""Outputs of a dense step that are summed at once: 12 of AVX2's 16 registers."""
_VECTOR, _BYTES = vector(F32, LANES), 4 * LANES


def scratch_floats(program: AttentionProgram) -> int:
    return LANES * (program.row_floats + sum(step.width for step in program.steps))


def emit_attention(program: AttentionProgram) -> Code:
    """Takes the rows, their count, the shared floats, scratch, and [results, rows, positions]."""
    code = Code("attention", 5)
    rows, count, shared, scratch, out = code.arguments
    with code.loop(0, count, LANES) as first:
        # The lanes past the end repeat the last row.
        lanes = [(first + lane).minimum(count - 1) for lane in range(LANES)]
        with code.loop(0, program.row_floats) as column:
            cells = (rows + (row * program.row_floats + column) * 4 for row in lanes)
            code.store(
                code.assemble([code.load(F32, at) for at in cells]), scratch + column * _BYTES
            )
        with code.loop(0, program.positions) as position:
            body = _Position(code, program, shared, scratch, position)
            for number, result in enumerate(program.results):
                weights = body.element(result, position.like(0), {})
                for lane, row in enumerate(lanes):
                    cell = (count * number + row) * program.positions + position
                    code.store(weights.lane(lane), out + cell * 4)
    return code


class _Position:
    def __init__(
        self, code: Code, program: AttentionProgram, shared: Value, scratch: Value, position: Value
    ) -> None:
        self._code, self._steps, self._shared, self._position = (
            code,
            program.steps,
            shared,
            position,
        )
        self._kept: dict[int, Value] = {}
        free = program.row_floats
        read = {step.operands[0] for step in program.steps if step.op == "dense"}
        for at, step in enumerate(program.steps):
            if step.op == "row":
                self._kept[at] = scratch + step.start * _BYTES
            elif step.op == "dense" or at in read or (step.operands and step.width == 1):
                target = scratch + free * _BYTES
                self._compute(at, target)
                self._kept[at], free = target, free + step.width

    def element(self, at: int, index: Value, known: dict[int, Value]) -> Value:
        if at not in known:
            step = self._steps[at]
            offset = index if step.width > 1 else index.like(0)
            if at in self._kept:
                known[at] = self._code.load(_VECTOR, self._kept[at] + offset * _BYTES)
            elif step.op == "shared":
                known[at] = self._code.load(F32, self._address(step) + offset * 4).splat(LANES)
            else:
                operands = (self.element(operand, index, known) for operand in step.operands)
                known[at] = _ARITHMETIC[step.op](*operands)
        return known[at]

    def _address(self, step: AttentionStep) -> Value:
        return self._shared + (self._position * step.stride + step.start) * 4

    def _compute(self, at: int, target: Value) -> None:
        code, step = self._code, self._steps[at]
        if step.op != "dense":
            with code.loop(0, step.width) as index:
                code.store(self.element(at, index, {}), target + index * _BYTES)
            return
        tiled = step.width - step.width % TILE
        with code.loop(0, tiled, TILE) as first:
            self._tile(step, first, TILE, target)
        if tiled < step.width:
            self._tile(step, target.like(tiled), step.width - tiled, target)

    def _tile(self, step: AttentionStep, first: Value, outputs: int, target: Value) -> None:
        code, (operand,) = self._code, step.operands
        sums = [Variable(code.constant(_VECTOR, 0)) for _ in range(outputs)]
        weights = Variable(self._address(step) + first * 4)
        start = self._kept[operand]
        with code.loop(start, start + self._steps[operand].width * _BYTES, _BYTES) as address:
            x = code.load(_VECTOR, address)
            for at, total in enumerate(sums):
                weight = code.load(F32, weights.value + 4 * at).splat(LANES)
                total.value = multiply_add(x, weight, total.value)
            weights.value += 4 * step.pitch
        for at, total in enumerate(sums):
            code.store(total.value, target + (first + at) * _BYTES)


_ARITHMETIC: dict[str, Callable[..., Value]] = FUNCTIONS | {
    "Neg": lambda x: x * -1,
    "PRelu": lambda x, slope: (x > 0).select(x, x * slope),
}
