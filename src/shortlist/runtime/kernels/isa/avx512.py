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
    panel = 8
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

    def low_bytes(self, words: Sequence[Value]) -> Value:
        code = words[0].code
        order = code.opaque(BYTES, tuple(4 * lane % 128 for lane in range(64)), "v")
        early, late = (
            _permute_two(words[at].view(BYTES), order, words[at + 1].view(BYTES)) for at in (0, 2)
        )
        return early.view(WORDS).pick([*range(8), *range(24, 32)], late.view(WORDS)).view(BYTES)

    def add_where(self, mask: Value, values: Value, amount: int) -> Value:
        # Given a constant, LLVM sees an OR, and a masked OR of bytes takes two instructions.
        return mask.select(values + mask.code.opaque(values.type, amount, "v"), values)

    def raise_where(self, mask: Value, values: Value, least: Value) -> Value:
        return mask.select(values.unsigned_maximum(least), values)

    def look_up(self, table: Value, leaves: int, index: Sequence[Value]) -> Value:
        code, low = table.code, index[0]
        parts = [code.load(BYTES, table + at) for at in range(0, leaves, 64)]
        if len(parts) == 1:
            return code.intrinsic("llvm.x86.avx512.permvar.qi.512", BYTES, parts[0], low)
        # This permute reads the low seven bits, and each bit above them halves the choice.
        parts = [_permute_two(a, low, b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
        for bit in range(len(parts).bit_length() - 1):
            later = (index[1] & 1 << bit - 1).differs(0) if bit else low < 0
            parts = [later.select(b, a) for a, b in zip(parts[::2], parts[1::2], strict=True)]
        return parts[0]


def _permute_two(low: Value, index: Value, high: Value) -> Value:
    return index.code.intrinsic("llvm.x86.avx512.vpermi2var.qi.512", BYTES, low, index, high)
