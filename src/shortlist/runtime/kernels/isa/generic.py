"""The primitives that an instruction set supplies, in a form that any LLVM target compiles."""

from collections.abc import Sequence

from shortlist.runtime.kernels.code import I8, I32, I64, Value, vector


class Isa:
    name = "generic"
    features: tuple[str, ...] = ()
    width = 16
    """Bytes in a vector, and so the documents that one instruction handles."""
    unroll = 1
    """Vectors of documents that share one load of a leaf table."""

    fanout = 16
    """The 32-bit entries among which `permute` chooses."""
    index_unit, index_base = 1, 0
    """`permute` takes entry i as `i * index_unit + index_base`."""

    piece = 16
    """The leaves among which one instruction chooses."""
    most_leaves = 0
    """Trees with more leaves than this use scalar loads instead of `look_up`."""
    differenced = False
    """Whether each piece of a leaf table is stored XORed with the one before."""

    def permute(self, table: Value, index: Value) -> Value:
        """For each 32-bit lane, the table's entry."""
        code = table.code
        places = (table + index.lane(lane).to(I64) * 4 for lane in range(index.lanes))
        return code.assemble([code.load(I32, place) for place in places])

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

    def advance(self, cursor: Value, first: Value, right: Value, split: Value) -> Value:
        """Move the cursors that are at leaf `first` and go `right` to leaf `split`."""
        return (right & cursor.equals(first)).select(split, cursor)

    def look_up(self, table: Value, leaves: int, index: Sequence[Value]) -> Value:
        """For each lane, a byte of the table. `index` is the leaf's bytes, lowest first."""
        raise NotImplementedError
