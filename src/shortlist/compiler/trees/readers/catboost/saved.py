"""A CatBoost model in its own terms, whichever file it came from.

Numeric and categorical features are each indexed among their own kind. Splits are numbered over
all the numeric borders, then the one-hot values, then the borders of the CTRs.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shortlist.compiler.trees.forest import Tree
from shortlist.compiler.trees.readers.fields import Writer
from shortlist.errors import ModelError
from shortlist.inputs.frame import Array

EMPTY_KEY = 2**64 - 1
"""Marks a free slot of a hash table."""
TARGET_COUNTS = ("Borders", "Buckets")
TARGET_MEANS = ("BinarizedTargetMeanValue", "FloatTargetMeanValue")
FREQUENCIES = ("Counter", "FeatureFreq")
KINDS = TARGET_COUNTS + TARGET_MEANS + FREQUENCIES
"""Of CTRs, in the order of their numbers in a `.cbm`."""


@dataclass(frozen=True)
class Feature:
    index: int
    column: int
    name: str


@dataclass(frozen=True)
class Numeric(Feature):
    borders: Array
    nan_is_high: bool


@dataclass(frozen=True)
class Projection:
    """What a CTR is keyed by."""

    categories: tuple[int, ...]
    borders: tuple[tuple[int, float], ...]
    one_hots: tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class TableId:
    projection: Projection
    kind: str
    classifier: int = 0
    """Tells apart the tables of different targets, or of one target cut in different ways."""


@dataclass(frozen=True)
class Counts:
    """A row per key: a count per target class, a sum and a count, or one count, by kind."""

    keys: Array
    rows: Array
    denominator: int


@dataclass(frozen=True)
class Ctr:
    table: TableId
    target_border: int
    prior_numerator: float
    prior_denominator: float
    shift: float
    scale: float
    borders: Array


@dataclass(frozen=True)
class SavedCatBoost:
    numerics: Sequence[Numeric]
    categories: Sequence[Feature]
    one_hots: Sequence[tuple[int, int]]
    """A categorical feature and the hash of one of its values."""
    ctrs: Sequence[Ctr]
    tables: Mapping[TableId, Counts]
    trees: Sequence[Tree]
    """Over split numbers, and not yet scaled."""
    dimensions: int
    scale: float
    bias: Array
    info: Mapping[str, Any]
    """The trainer's metadata. A nested value may still be JSON text."""


def unsupported_features(kind: str) -> ModelError:
    return ModelError(
        f"CatBoost {kind} features are not supported; compute numbers from them before "
        f"training, and train without `{kind}_features`"
    )


def writer_of(info: Mapping[str, Any]) -> Writer:
    built = str(info.get("catboost_version_info", ""))
    version = re.search(r"tags/v(\S+)", built) or re.search(r"(?i)(commit:? \w{1,12})", built)
    name = f"CatBoost {version[1]}" if version else "CatBoost, which recorded no version"
    return Writer(name, "CatBoost 1.2 or older")
