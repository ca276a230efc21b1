"""What the network kernel runs for each block of candidates, as plain data.

A *slot* of scratch memory holds one float for each candidate of the block. A *buffer* is where an
operand lies: 0 is the slots, 1 the model's constants, and the others are the kernel's sources.
Fields named `index` say where a list of slots, or of offsets into a buffer, starts in the indices.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

SLOTS, CONSTANTS, FIRST_SOURCE = 0, 1, 2
INDICES_ARRAY, CONSTANTS_ARRAY = "kernel:indices", "kernel:constants"
"""The names of the bundle's arrays: of int32, and of float32."""
WIDEST_TILE = 12
OVERREAD = 16
"""The floats that may be read at once from any place in a matrix of constants."""

ProductKind = Literal["float", "int8", "max"]
Count = Annotated[int, Field(ge=1, lt=2**28)]
Offset = Annotated[int, Field(ge=0, lt=2**30)]


@dataclass(frozen=True)
class KernelSource:
    """A float32 matrix that each call gives the kernel."""

    name: str
    width: Count
    per_candidate: bool
    """Otherwise one row serves all candidates."""
    rows: str | None = None
    """The input that chooses its rows, if it is a table of profiles."""


@dataclass(frozen=True)
class LoadStep:
    """Copies a source's rows into slots."""

    buffer: Offset
    width: Count
    out: Offset
    kind: Literal["load"] = "load"


@dataclass(frozen=True)
class Instruction:
    operator: str
    """One of `functions.FUNCTIONS`, or "Number"."""
    arguments: tuple[Offset, ...] = ()
    """Numbers among the step's operands, followed by the earlier instructions."""
    number: float = 0.0


@dataclass(frozen=True)
class MapStep:
    """An elementwise formula, whose result is its last instruction's, or else its operand."""

    size: Count
    out: Offset
    buffers: tuple[Offset, ...]
    indexes: tuple[Offset, ...]
    formula: tuple[Instruction, ...]
    kind: Literal["map"] = "map"


@dataclass(frozen=True)
class ProductStep:
    """Multiplies `rows` vectors of `inner` slots by matrices of `tiles * tile` columns.

    Element (k, j) of a tile is at `start + k * inner_stride + j * column_stride` in the buffer,
    where each row has its own start, and each tile is `tile_stride` further on. If the matrix is
    in slots, that place is in the indices, and holds the slot.

    int8  Slots and weights hold four bytes each. Two more rows of a tile hold its columns' sums,
          and their scales. `zero` is the byte that stands for 0.
    max   No matrix: the largest of each vector.
    """

    rows: Count
    inner: Count
    tiles: Count
    index: Offset
    buffer: Offset
    starts_index: Offset
    inner_stride: Offset
    tile_stride: Offset
    out: Offset
    out_stride: Offset
    accumulate: bool
    zero: Offset
    tile: Annotated[int, Field(ge=1, le=WIDEST_TILE)]
    column_stride: Annotated[int, Field(ge=0, lt=2**24)]
    together: Annotated[int, Field(ge=1, le=4)]
    """The rows that are computed at once, with the first one's matrix."""
    kind: ProductKind


@dataclass(frozen=True)
class QuantizeStep:
    """Packs `4 * size` slots into `size`, as bytes. One more is 1 where a value did not fit."""

    size: Count
    index: Offset
    out: Offset
    zero: Offset
    factors: Offset
    """Where the constants hold, for each slot read, the byte's steps in a unit."""
    kind: Literal["quantize"] = "quantize"


@dataclass(frozen=True)
class StoreStep:
    """Writes a result as a matrix, `column * candidates` floats into the output."""

    width: Count
    index: Offset
    column: Offset
    kind: Literal["store"] = "store"


KernelStep = Annotated[
    LoadStep | MapStep | ProductStep | QuantizeStep | StoreStep, Field(discriminator="kind")
]


@dataclass(frozen=True)
class KernelProgram:
    slots: Count
    columns: Count
    """Of the output: the results' and then, with int8, a flag for each layer."""
    steps: tuple[KernelStep, ...]


@dataclass(frozen=True)
class KernelSettings:
    file: str | None
    """The graph that runs first, and gives the sources that are not inputs."""
    inputs: tuple[str, ...]
    computed: tuple[str, ...]
    """That graph's inputs and outputs."""
    sources: tuple[KernelSource, ...]
    results: dict[str, tuple[Offset, Count]]
    """Each one's first column and width."""
    floats: KernelProgram
    int8: KernelProgram | None = None
