"""What a kind of model supplies, so that ids, tables and interfaces are written once for all."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Protocol

from shortlist.inputs.binding import Binding, column_at
from shortlist.inputs.frame import Array, Column, Frame
from shortlist.schema import Input

StoredScope = Literal["user", "item"]


@dataclass(slots=True)
class Cached:
    """What `Engine.encode` gave for many profiles, and which of its rows a request wants."""

    tensors: Mapping[str, Array]
    """C-contiguous, and possibly a whole memory-mapped table."""
    rows: Array
    """int64 and in range: one per candidate, or a single one for the user."""


@dataclass(slots=True)
class Batch:
    """A request whose inputs have all been found."""

    rows: int
    binding: Binding
    candidates: Frame
    context: Frame
    item: Cached | None = None
    """Set if "item" is in `binding.stored`. Otherwise the item inputs are in the frames."""
    user: Cached | None = None
    raw: bool = False
    deadline: float | None = None
    """On the clock of `time.monotonic`, for an engine whose calls can take seconds."""

    def column(self, spec: Input) -> Column:
        """One row per candidate, or a single row if the input came in the context."""
        position = self.binding.context.get(spec.name)
        if position is not None:
            return self.context.column(position)
        return column_at(self.candidates, self.binding.candidates[spec.name], spec)


class Engine(Protocol):
    """Immutable, and safe to call from several threads."""

    def run(self, batch: Batch) -> Array:
        """Scores of shape (rows,) or (rows, outputs). There is at least one row."""

    def encode(self, scope: StoredScope, profiles: Batch) -> dict[str, Array]:
        """The offline work for some profiles, given as candidates: tensors with a row for each."""

    def describe(self) -> dict[str, str]:
        """The facts that `shortlist inspect` shows, by title."""


class ExplainingEngine(Protocol):
    """An engine that can also say what each input adds to a raw score."""

    def explain(self, batch: Batch) -> Array:
        """Shape (rows, inputs + 1), or (rows, outputs, inputs + 1). Expected values come last."""
