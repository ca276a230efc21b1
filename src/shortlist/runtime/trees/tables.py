"""A compiled forest as portable data, and its two files in a bundle."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Literal

import numpy as np
from pydantic import ConfigDict, with_config

from shortlist.errors import ModelError
from shortlist.inputs.frame import Array
from shortlist.runtime.bundle import parse
from shortlist.runtime.engine import StoredScope
from shortlist.runtime.kernels.binning import Search
from shortlist.runtime.kernels.lookups import BinLookup
from shortlist.runtime.kernels.summing import Layer, LinearLeaves
from shortlist.runtime.trees.settings import Coding, Transform

STRUCTURE, NUMBERS = "trees.json", "trees.bin"
_DTYPES = ("<f8", "<i8", "<u8", "<i4", "<u4", "|u1")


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


def write_tables(tables: Tables) -> dict[str, bytes]:
    """JSON in which each array is a reference to its little-endian bytes in the other file."""
    numbers = bytearray()

    def plain(value: Any) -> object:
        if is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in fields(value)}
        reference = {"array": [value.dtype.str, value.shape, len(numbers)]}
        numbers.extend(value.tobytes() + bytes(-value.nbytes % 8))
        return reference

    structure = json.dumps(tables, default=plain, separators=(",", ":")).encode()
    return {STRUCTURE: structure, NUMBERS: bytes(numbers)}


def read_tables(files: Mapping[str, bytes]) -> Tables:
    def array(value: dict[str, Any]) -> object:
        if value.keys() != {"array"}:
            return value
        dtype, shape, offset = value["array"]
        if dtype not in _DTYPES:
            raise ValueError(f"unknown dtype {dtype!r}")
        return np.ndarray(shape, dtype, files[NUMBERS], offset)

    try:
        structure = json.loads(files[STRUCTURE], object_hook=array)
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise ModelError(f"{STRUCTURE} is corrupt ({error}); compile the model again") from None
    return parse(Tables, structure, STRUCTURE)
