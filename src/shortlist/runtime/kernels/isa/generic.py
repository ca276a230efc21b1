"""The primitives that an instruction set supplies, in a form that any LLVM target compiles."""

from collections.abc import Sequence

import numpy as np

from shortlist.inputs.frame import Array
from shortlist.runtime.kernels.code import I8, I32, I64, Value, join, vector


class Isa:
    name = "generic"
    features: tuple[str, ...] = ()
    width = 16
    """Bytes in a vector, and so the documents that one instruction handles."""
    unroll = 1
    """Vectors of documents that share one load of a leaf table."""

    panel = 4
    """Columns of floats that are transposed together."""
    fanout = 16
    """The most 32-bit entries among which `permute` chooses."""
    index_unit, index_base = 1, 0
    """`permute` takes entry i as `i * index_unit + index_base`."""

    piece = 16
    """The leaves among which one instruction chooses."""
    most_leaves = 0
    """Trees with more leaves than this use scalar loads instead of `look_up`."""

    def permute(self, table: Value, index: Value, entries: int) -> Value:
        """For each 32-bit lane, one of the table's first `entries`."""
        code = table.code
        places = (table + index.lane(lane).to(I64) * 4 for lane in range(index.lanes))
        return code.assemble([code.load(I32, place) for place in places])

    def low_bytes(self, words: Sequence[Value]) -> Value:
        """Four vectors of 32-bit lanes as one of bytes. Each lane holds a signed byte's value."""
        return join(words).view(vector(I8, 4 * self.width)).pick(range(0, 4 * self.width, 4))

    def add_where(self, mask: Value, values: Value, amount: int) -> Value:
        if amount == 1:
            return values - mask.to(values.element, signed=True)
        return values + (mask.to(values.element, signed=True) & amount)

    def pack(self, masks: Sequence[Value]) -> Value:
        """One byte per lane from up to eight masks, the lowest bit first."""
        index = masks[0].code.constant(vector(I8, self.width), 0)
        for level, mask in enumerate(masks):
            index = self.add_where(mask, index, 1 << level)
        return index

    def raise_where(self, mask: Value, values: Value, least: Value) -> Value:
        """Unsigned bytes, raised to `least` in the masked lanes."""
        return values.unsigned_maximum(mask.to(I8, signed=True) & least)

    def byte_table(self, entries: Array) -> Array:
        """The low bytes of the entries, along the last axis as `look_up` reads them."""
        count = entries.shape[-1]
        table = np.zeros((*entries.shape[:-1], self.table_size(count)), np.uint8)
        table[..., :count] = entries
        return table

    def table_size(self, entries: int) -> int:
        return max(self.piece, 1 << (entries - 1).bit_length())

    def look_up(self, table: Value, leaves: int, index: Sequence[Value]) -> Value:
        """For each lane, a byte of the table. `index` is the leaf's bytes, lowest first."""
        raise NotImplementedError
