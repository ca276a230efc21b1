"""One neutral form for the tree ensembles of every library.

A test is true or false for a row, and true goes right. Features are numbered: first the model's
inputs, then the columns of each combination in turn.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from shortlist.inputs.frame import Array
from shortlist.runtime.trees.settings import Coding, Transform
from shortlist.schema import Input, Positions

KEY_MULTIPLIER = 0x4906BA494954CB65


@dataclass(frozen=True)
class Members:
    """A test on a category's key: `outcome` for these keys, and the opposite for all others.

    `MISSING_KEY` and `INVALID_KEY` are keys like any other.
    """

    keys: Array
    outcome: bool


@dataclass(frozen=True)
class Tests:
    """All the tests of a forest, as parallel arrays. Unless in `members`, one is `x > border`."""

    feature: Array
    border: Array
    """float64, never NaN."""
    missing: Array
    """The outcome where x is NaN."""
    zero_is_missing: Array
    """True where `abs(x) <= ZERO_BAND` has the outcome of NaN."""
    members: Mapping[int, Members] = field(default_factory=dict)


ZERO_BAND = 1.0000000180025095e-35


@dataclass(frozen=True)
class Linear:
    """Leaf i is worth `constant[i] + sum(coefficient * x[feature])` over `start[i]:start[i + 1]`.

    If any of those features is NaN it is worth its plain value.
    """

    constant: Array
    start: Array
    feature: Array
    coefficient: Array


@dataclass(frozen=True)
class Tree:
    tests: Array
    """Indices into `Forest.tests`: one per node or, if oblivious, per level, lowest bit first."""
    leaves: Array
    """float64 of shape (leaves, k), added to the outputs from `output` on."""
    children: Array | None = None
    """Shape (nodes, 2), left then right, rooted at node 0; a negative c is leaf ~c.

    None for an oblivious tree, which a tree of a single leaf always is.
    """
    output: int = 0
    linear: Linear | None = None
    leaf_weights: Array | None = None
    """float64, how much of the training data reached each leaf, as the trainer's SHAP weighs it.

    Finite and not negative, but possibly 0. Either every tree of a forest has them, or none.
    """


@dataclass(frozen=True)
class Combination:
    """Features looked up by a combination of categories and tests: CatBoost's CTRs.

    The key starts at 0 and takes in each value v as `h = M * (h + M * v)` modulo 2**64, where M is
    `KEY_MULTIPLIER`: first the keys of `inputs`, then the outcomes of `tests` as 0 or 1.
    """

    inputs: tuple[int, ...]
    tests: tuple[int, ...]
    """Only tests on inputs."""
    keys: Array
    """uint64, distinct."""
    values: Array
    """float32 of shape (keys + 1, features). The last row is for a key that is not there."""


@dataclass(frozen=True)
class Forest:
    """The raw score is `bias` plus the sum of the leaves. Readers fold any scale into those."""

    library: str
    inputs: tuple[Input, ...]
    tests: Tests
    trees: tuple[Tree, ...]
    bias: Array
    """float64, one per output."""
    outputs: tuple[str, ...] = ("score",)
    transform: Transform = field(default_factory=Transform)
    precision: Literal["float32", "float64"] = "float32"
    """The type that the trainer casts inputs to before it compares them."""
    codings: tuple[Coding, ...] = ()
    """One for each input whose dtype is "category". A border test on one sees its code, or NaN."""
    combinations: tuple[Combination, ...] = ()
    named: bool = True
    positions: Positions = "exact"
    absent: Literal["zero", "missing"] = "zero"
    notes: Mapping[str, str] = field(default_factory=dict)
    """Facts for `shortlist inspect` by title, such as the objective or early stopping."""
