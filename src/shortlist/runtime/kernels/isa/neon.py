"""Arm NEON. Its table lookup reaches four registers, and can leave alone a lane beyond them."""

from collections.abc import Sequence

from shortlist.runtime.kernels.code import I8, I32, Value, vector
from shortlist.runtime.kernels.isa.generic import Isa

BYTES = vector(I8, 16)


class Neon(Isa):
    name = "neon"
    features = ("neon",)
    unroll = 2
    fanout = 8
    index_unit, index_base = 0x04040404, 0x03020100
    most_leaves = 256

    def permute(self, table: Value, index: Value, entries: int) -> Value:
        return _table("tbl", table, 1 + (entries > 4), index.view(BYTES)).view(vector(I32, 4))

    def look_up(self, table: Value, leaves: int, index: Sequence[Value]) -> Value:
        result = _table("tbl", table, min(leaves // 16, 4), index[0])
        for at in range(64, leaves, 64):
            result = _table("tbx", table + at, 4, index[0] - at, result)
        return result


def _table(instruction: str, table: Value, registers: int, index: Value, *kept: Value) -> Value:
    entries = [table.code.load(BYTES, table + 16 * register) for register in range(registers)]
    name = f"llvm.aarch64.neon.{instruction}{registers}.v16i8"
    return table.code.intrinsic(name, BYTES, *kept, *entries, index)
