"""A compiled forest as portable data."""

from dataclasses import dataclass
from typing import Literal

from pydantic import ConfigDict, with_config

from shortlist.inputs.frame import Array
from shortlist.runtime.engine import StoredScope
from shortlist.runtime.kernels.binning import Search
from shortlist.runtime.kernels.lookups import BinLookup
from shortlist.runtime.kernels.summing import Layer, LinearLeaves
from shortlist.runtime.trees.settings import Coding, Transform

TABLES = "trees"
"""The name of its files in a bundle."""


@dataclass(frozen=True)
class Group:
    """Trees of one kind and of similar size."""

    oblivious: bool
    nodes: Array
    """int32 of shape (trees, nodes, fields). `kernels.indexing` gives the fields."""
    leaves: int
    layers: tuple[Layer, ...]
    linear: LinearLeaves | None = None


@with_config(ConfigDict(arbitrary_types_allowed=True))
@dataclass(frozen=True)
class Tables:
    columns: int
    """Of bins. Those of stored profiles come first and those of lookups last."""
    stored: dict[StoredScope, tuple[int, int]]
    """The first column and the number of columns that an id table holds."""
    searches: tuple[Search, ...]
    codings: tuple[Coding, ...]
    lookups: tuple[BinLookup, ...]
    linear_inputs: tuple[int, ...]
    groups: tuple[Group, ...]
    bias: Array
    transform: Transform
    precision: Literal["float32", "float64"]
    error_bound: float
    """The most that rounding the leaves can move a raw score."""
    notes: dict[str, str]
