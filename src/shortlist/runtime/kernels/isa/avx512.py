"""AVX-512 with VBMI. Its byte permute reaches 64 bytes, and every instruction takes a mask."""

from collections.abc import Sequence

from shortlist.runtime.kernels.code import I8, I32, Value, vector
from shortlist.runtime.kernels.isa.generic import Isa

BYTES, WORDS = vector(I8, 64), vector(I32, 16)


class Avx512(Isa):
    name = "avx512"
    features = ("avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vbmi")
    width = 64
    unroll = 2
    fanout = 32
    piece = 64
    most_leaves = 1024

    def permute(self, table: Value, index: Value, entries: int) -> Value:
        code = table.code
        low = code.load(WORDS, table)
        if entries <= 16:
            return code.intrinsic("llvm.x86.avx512.permvar.si.512", WORDS, low, index)
        high = code.load(WORDS, table + 64)
        return code.intrinsic("llvm.x86.avx512.vpermi2var.d.512", WORDS, low, index, high)

    def add_where(self, mask: Value, values: Value, amount: int) -> Value:
        # Given a constant, LLVM sees an OR, and a masked OR of bytes takes two instructions.
        return mask.select(values + mask.code.opaque(values.type, amount, "v"), values)

    def raise_where(self, mask: Value, values: Value, least: Value) -> Value:
        return mask.select(values.unsigned_maximum(least), values)

    def look_up(self, table: Value, leaves: int, index: Sequence[Value]) -> Value:
        code, low = table.code, index[0]

        def piece(at: int) -> Value:
            entries = code.load(BYTES, table + at)
            return code.intrinsic("llvm.x86.avx512.permvar.qi.512", BYTES, entries, low)

        # The permute reads the low six bits. The bits above them number the piece.
        number = low & 0xC0 if len(index) == 1 else (low & 0xC0) | index[1]
        result = piece(0)
        for at in range(64, leaves, 64):
            result = number.equals(at & 0xC0 | at >> 8).select(piece(at), result)
        return result
