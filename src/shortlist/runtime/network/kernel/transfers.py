"""Emits the steps that bring candidates' rows into slots, and results back out."""

from shortlist.runtime.kernels.code import F32, I64, Code, Value, Variable, vector
from shortlist.runtime.network.kernel.frame import NetworkStepCode
from shortlist.runtime.network.kernel.target import KernelTarget


def emit_load(target: KernelTarget) -> Code:
    """Transposes squares of one register's side, and prefetches the same of the next block."""
    code, side = NetworkStepCode("network_load", target, 3), target.register
    number, width, out = code.fields
    (base, numbers, row_bytes), rows = code.buffer(number), code.local(16 * target.lanes)
    with code.loop(0, 2 * target.lanes) as lane:
        # Lanes past the end repeat the last candidate.
        row = Variable((code.first + lane).minimum(code.count - 1))
        with code.when(numbers.differs(0)):
            row.value = code.load(I64, numbers + row.value * 8)
        code.store(base + row.value * row_bytes, rows + lane * 8)

    def cell(lane: Value, at: Value) -> Value:
        return code.load(I64, rows + lane * 8) + at * 4

    with code.when(width < side), code.loop(0, target.lanes) as lane:
        code.prefetch(cell(lane + target.lanes, width.like(0)))
        with code.loop(0, width) as at:
            code.store(code.load(F32, cell(lane, at)), code.slot(out + at) + lane * 4)
    with (
        code.when(width > side - 1),
        code.loop(0, target.lanes, side) as lane,
        code.loop(0, width, side) as start,
    ):
        at = start.minimum(width - side)
        for n in range(side):
            code.prefetch(cell(lane + n + target.lanes, at))
        square = [code.load(vector(F32, side), cell(lane + row, at)) for row in range(side)]
        for offset, values in enumerate(_transposed(square)):
            code.store(values, code.slot(out + at + offset) + lane * 4)
    return code


def _transposed(rows: list[Value]) -> list[Value]:
    """Swaps the corners of ever larger squares."""
    side, rows = len(rows), list(rows)
    for step in (1 << power for power in range(side.bit_length() - 1)):
        low = [side + at - step if at & step else at for at in range(side)]
        for row in (row for row in range(side) if not row & step):
            a, b = rows[row], rows[row + step]
            rows[row], rows[row + step] = a.pick(low, b), a.pick([at + step for at in low], b)
    return rows


def emit_store(target: KernelTarget) -> Code:
    code = NetworkStepCode("network_store", target, 3)
    width, index, column = code.fields
    lanes = (code.count - code.first).minimum(target.lanes)
    with code.loop(0, width) as at:
        slot = code.slot(code.entry(code.indices + (index + at) * 4))
        start = code.output + (column * code.count + code.first * width + at) * 4
        with code.loop(0, lanes) as lane:
            code.store(code.load(F32, slot + lane * 4), start + lane * width * 4)
    return code
