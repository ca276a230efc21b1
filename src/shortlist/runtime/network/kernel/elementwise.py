"""Emits the steps that work element by element: formulas, and the rounding of floats to bytes."""

from shortlist.runtime.kernels.code import F32, Code, Variable
from shortlist.runtime.network.kernel.frame import NetworkStepCode
from shortlist.runtime.network.kernel.functions import (
    FUNCTIONS,
    ROUNDER,
    bits,
    multiply_add,
)
from shortlist.runtime.network.kernel.program import CONSTANTS, Instruction
from shortlist.runtime.network.kernel.target import KernelTarget


def emit_map(
    target: KernelTarget, in_slots: tuple[bool, ...], formula: tuple[Instruction, ...]
) -> Code:
    """`in_slots` says for each operand whether it differs between candidates."""
    code = NetworkStepCode("network_map", target, 2 + 2 * len(in_slots))
    size, out, *places = code.fields
    bases = [code.buffer(number)[0] for number in places[: len(in_slots)]]
    lists = [code.indices + index * 4 for index in places[len(in_slots) :]]
    with code.loop(0, size) as at:
        values = []
        for slots, base, entries in zip(in_slots, bases, lists, strict=True):
            entry = code.entry(entries + at * 4)
            values.append(
                code.load(code.floats, code.slot(entry))
                if slots
                else code.load(F32, base + entry * 4).splat(target.lanes)
            )
        for line in formula:
            if line.operator == "Number":
                values.append(code.constant(code.floats, line.number))
            else:
                values.append(FUNCTIONS[line.operator](*(values[n] for n in line.arguments)))
        code.store(values[-1], code.slot(out + at))
    return code


def emit_quantize(target: KernelTarget) -> Code:
    """A byte that does not fit spoils its neighbours too, but its candidate is scored again."""
    code = NetworkStepCode("network_quantize", target, 5)
    size, index, out, zero, first_factor = code.fields
    factors = code.buffer(size.like(CONSTANTS))[0] + first_factor * 4
    offset = zero.to(F32).splat(target.lanes) + ROUNDER
    origin = bits(offset.like(ROUNDER))
    seen = Variable(origin.like(0))
    with code.loop(0, size) as at:
        packed = origin.like(0x01010101 * target.byte_offset - 2**32 * bool(target.byte_offset))
        for byte in range(4):
            slot = code.slot(code.entry(code.indices + (index + at * 4 + byte) * 4))
            factor = code.load(F32, factors + (at * 4 + byte) * 4).splat(target.lanes)
            # Any bit above the eighth shows a value out of range, an infinity or a NaN.
            level = bits(multiply_add(code.load(code.floats, slot), factor, offset)) ^ origin
            seen.value |= level
            packed ^= level << 8 * byte
        code.store(packed, code.slot(out + at))
    code.store((seen.value >> 8).differs(0).select(offset.like(1), 0), code.slot(out + size))
    return code
