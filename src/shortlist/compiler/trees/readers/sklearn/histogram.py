"""`HistGradientBoosting`. Its trees are private, so the caller checks what is read here."""

import copy
from typing import Any

import numpy as np

from shortlist.compiler.trees.forest import Forest, Members
from shortlist.compiler.trees.readers.assemble import NO_CHILD, NodeArrays, assemble
from shortlist.compiler.trees.readers.describe import are_numbers, names_of
from shortlist.compiler.trees.readers.sklearn.classic import LIBRARY, transform_of
from shortlist.errors import ModelError
from shortlist.inputs.frame import Array
from shortlist.runtime.trees.settings import Coding

_LARGEST_CODE = 1 << 16


class _Categories:
    """One categorical column. The trees know a category by its rank among those of training."""

    def __init__(self, column: int, known: Array) -> None:
        levels = [level for level in known.tolist() if level == level and level is not None]
        self.is_whole = all(
            isinstance(level, int | float) and level % 1 == 0 and 0 <= level < _LARGEST_CODE
            for level in levels
        )
        # Small whole numbers are their own codes, so that a bare matrix means what it did.
        self.codes = np.array(levels if self.is_whole else range(len(levels)), np.int64)
        names = range(self.codes.max(initial=0) + 1) if self.is_whole else levels
        self.coding = Coding(column, "floor", names_of(names), are_numbers(list(names)))

    def test(self, left_bits: Array, missing_goes_right: bool) -> Members:
        """An unknown category goes where a missing one does."""
        bits = np.unpackbits(left_bits.view(np.uint8), bitorder="little")[: len(self.codes)]
        return Members(self.codes[bits == missing_goes_right], not missing_goes_right)


def read_histogram(model: Any) -> Forest:
    order, categories = _columns(model)
    trees = [
        _nodes(predictor, output, order, categories)
        for stage in model._predictors
        for output, predictor in enumerate(stage)
    ]
    bias = np.array(model._baseline_prediction, np.float64).ravel()
    # In a bare matrix any other number would be taken for a code.
    by_name = any(own.coding.numeric_names and not own.is_whole for own in categories)
    if by_name and not hasattr(model, "feature_names_in_"):
        raise ModelError(
            f"expected categories as whole numbers from 0 to {_LARGEST_CODE - 1:,}; number them "
            "so, or train on a DataFrame"
        )
    return Forest(
        LIBRARY,
        (),
        *assemble(trees),
        bias,
        transform=transform_of(model, len(bias)),
        precision="float64",
        codings=tuple(own.coding for own in categories),
        positions="unknown" if by_name else "exact",
    )


def on_codes(model: Any, rows: Array) -> tuple[Any, Array]:
    """The model without its encoder, and rows that hold codes as that encoder would give them."""
    order, categories = _columns(model)
    if not categories:
        return model, rows
    rows, bare = rows[:, order], copy.copy(model)
    for at, own in enumerate(categories):
        rows[:, at] = np.where(
            np.isin(rows[:, at], own.codes), np.searchsorted(own.codes, rows[:, at]), np.nan
        )
    bare._preprocessor = None
    return bare, rows


def _columns(model: Any) -> tuple[Array, list[_Categories]]:
    """The input that each of the trees' features is: the categorical ones come first."""
    if model.is_categorical_ is None:
        return np.arange(model.n_features_in_), []
    order = np.argsort(~model.is_categorical_, kind="stable")
    known = model._preprocessor.named_transformers_["encoder"].categories_
    return order, list(map(_Categories, order.tolist(), known))


def _nodes(predictor: Any, output: int, order: Array, categories: list[_Categories]) -> NodeArrays:
    nodes = predictor.nodes
    is_leaf, missing = nodes["is_leaf"] != 0, nodes["missing_go_to_left"] == 0
    children = np.column_stack([nodes["left"], nodes["right"]]).astype(np.int64)
    return NodeArrays(
        feature=order[nodes["feature_idx"]],
        border=nodes["num_threshold"],
        missing=missing,
        children=np.where(is_leaf[:, None], NO_CHILD, children),
        values=nodes["value"][:, None],
        output=output,
        weights=nodes["count"],
        members={
            at: categories[nodes["feature_idx"][at]].test(
                predictor.raw_left_cat_bitsets[nodes["bitset_idx"][at]], bool(missing[at])
            )
            for at in np.flatnonzero(nodes["is_categorical"] & ~is_leaf).tolist()
        },
    )
