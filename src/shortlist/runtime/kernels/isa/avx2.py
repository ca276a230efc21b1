"""AVX2. Its byte shuffle reaches 16 bytes, and gives zero for a negative index."""

from collections.abc import Sequence
from functools import reduce
from operator import xor

from shortlist.inputs.frame import Array
from shortlist.runtime.kernels.code import I8, I16, I32, Value, join, vector
from shortlist.runtime.kernels.isa.generic import Isa

BYTES, WORDS = vector(I8, 32), vector(I32, 8)


class Avx2(Isa):
    name = "avx2"
    features = ("avx2", "fma")
    width = 32
    fanout = 8
    most_leaves = 128

    def permute(self, table: Value, index: Value, entries: int) -> Value:
        return table.code.intrinsic(
            "llvm.x86.avx2.permd", WORDS, table.code.load(WORDS, table), index
        )

    def low_bytes(self, words: Sequence[Value]) -> Value:
        code, halves = words[0].code, vector(I16, 16)
        pairs = [
            code.intrinsic("llvm.x86.avx2.packssdw", halves, *words[at : at + 2]) for at in (0, 2)
        ]
        packed = code.intrinsic("llvm.x86.avx2.packsswb", BYTES, *pairs)
        return packed.view(WORDS).pick([0, 4, 1, 5, 2, 6, 3, 7]).view(BYTES)

    def pack(self, masks: Sequence[Value]) -> Value:
        # Averaging with 0 or 255 shifts a byte right and sets its top bit, in one instruction.
        code = masks[0].code
        index = masks[0].to(I8, signed=True) & 128
        for mask in masks[1:]:
            index = code.intrinsic("llvm.x86.avx2.pavg.b", BYTES, index, mask.to(I8, signed=True))
        return (index.view(WORDS) >> (8 - len(masks))).view(BYTES)

    def byte_table(self, entries: Array) -> Array:
        table = super().byte_table(entries)
        table[..., self.piece :] ^= table[..., : -self.piece].copy()
        return table

    def look_up(self, table: Value, leaves: int, index: Sequence[Value]) -> Value:
        # Every piece up to the leaf's own answers, and their differences cancel to its byte.
        return reduce(xor, (_shuffle(table + at, index[0] - at) for at in range(0, leaves, 16)))


def _shuffle(table: Value, index: Value) -> Value:
    piece = table.code.load(vector(I8, 16), table)
    return table.code.intrinsic("llvm.x86.avx2.pshuf.b", BYTES, join([piece, piece]), index)
