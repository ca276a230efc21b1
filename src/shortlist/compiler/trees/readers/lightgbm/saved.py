"""A LightGBM model in its own terms, whichever file it came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from shortlist.compiler.trees.forest import Linear
from shortlist.compiler.trees.readers.fields import Writer
from shortlist.inputs.frame import Array

CATEGORICAL, DEFAULT_LEFT = 1, 2
"""Bits of a node's decision type. Above them is its missing type, an index into the next."""
MISSING_TYPES = ("None", "Zero", "NaN")


@dataclass(frozen=True)
class SavedTree:
    feature: Array
    threshold: Array
    decision: Array
    children: Array
    members: Mapping[int, Array]
    """The codes that go left, for each categorical node."""
    leaves: Array
    linear: Linear | None
    leaf_counts: Array
    """How many training rows reached each leaf."""


@dataclass(frozen=True)
class Seen:
    """The values that a feature had in training."""

    low: float
    high: float
    categorical: bool


@dataclass(frozen=True)
class SavedLightGBM:
    writer: Writer
    names: Sequence[str]
    objective: str
    """Its name, then its options, such as `binary sigmoid:1`."""
    outputs: int
    averaged: bool
    trees: Sequence[SavedTree]
    seen: Mapping[int, Seen]
    """Lacks constant features, and in old dumps all of them."""
    declared: frozenset[int]
    """Features that the training parameters call categorical."""
    levels: Sequence[Sequence[object]]
    """The categories of each pandas `category` column, in column order."""


def writer_of(version: str | None) -> Writer:
    """A file gives the version of its format, which is the major version of LightGBM."""
    writer = Writer(f"LightGBM, format {version or 'without a version'}", "LightGBM 2.0.12 to 4.7")
    if version not in (None, "v2", "v3", "v4"):
        raise writer.unknown("this format")
    return writer
