"""What a model takes and gives. Trees, networks and pipelines share it."""

from dataclasses import dataclass
from math import prod
from typing import Literal

Scope = Literal["user", "item", "context", "candidate"]
DataType = Literal["float32", "float64", "int32", "int64", "bool", "category", "text"]
IdType = Literal["integer", "string"]
Positions = Literal["exact", "leading", "unknown"]
Id = int | str


@dataclass(frozen=True)
class Input:
    """One named input. A category is a string or an integer, and text is for a tokenizer."""

    name: str
    dtype: DataType = "float32"
    shape: tuple[int, ...] = ()
    """Of one row, without the batch axis. -1 is any length."""
    scope: Scope = "candidate"
    used: bool = True
    """An unused input keeps its column in a bare matrix, and may be left out by name."""
    span: tuple[float, float] | None = None
    """Values that the model tells apart (for an embedding id, accepts), both ends included."""
    examples: tuple[str, ...] = ()
    """Some of the category names that the model knows."""

    @property
    def width(self) -> int:
        """The columns it takes in a bare matrix."""
        return prod(self.shape)


@dataclass(frozen=True)
class Key:
    """The id by which a table of profiles is looked up."""

    column: str
    dtype: IdType


@dataclass(frozen=True)
class Schema:
    inputs: tuple[Input, ...]
    outputs: tuple[str, ...] = ("score",)
    named: bool = True
    """False if the trainer made the names up. A table with other names then binds by position."""
    absent: Literal["zero", "missing"] = "zero"
    """What the trainer takes an absent entry of a sparse file for."""
    user_key: Key | None = None
    item_key: Key | None = None
    positions: Positions = "exact"
    """What the model says of a bare matrix. "leading": its inputs are the first columns, and more
    may follow. "unknown": its inputs have names and no order."""

    def scoped(self, *scopes: Scope) -> tuple[Input, ...]:
        return tuple(spec for spec in self.inputs if spec.scope in scopes)


def fold(name: str) -> str:
    """The spelling under which names match when no exact match exists.

    LightGBM writes spaces as underscores, and spreadsheets change the letter case.
    """
    return name.strip().replace(" ", "_").casefold()


@dataclass(frozen=True)
class Description:
    """A served model as its callers see it."""

    name: str
    version: str
    schema: Schema
    item_ids: tuple[Id, ...] = ()
    """Some ids that have a profile, to build test requests from."""
    user_ids: tuple[Id, ...] = ()
