"""The columns of a model whose file mentions only the features that it uses."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shortlist.compiler.trees.forest import Forest, Tree
from shortlist.compiler.trees.readers.checks import MAX_INPUTS, expect, limited
from shortlist.compiler.trees.readers.describe import inputs_of
from shortlist.errors import InputError, preview
from shortlist.inputs.frame import Array
from shortlist.runtime.trees.settings import Coding
from shortlist.schema import Positions


class UsedFeatures:
    """Numbers the features as a reader meets them, and at the end moves them to their columns."""

    def __init__(self, numbered: str | None = None, first: int = 0) -> None:
        """`numbered` matches a name that gives a column: a prefix, and a number from `first`."""
        self._numbered, self._first = numbered, first
        self._met: dict[str, int] = {}

    def index(self, name: str) -> int:
        return self._met.setdefault(name, len(self._met))

    def placed(self, forest: Forest, names: Sequence[str] | None) -> Forest:
        """Gives its inputs to a forest whose features are numbered by `index`."""
        matches = [re.fullmatch(self._numbered or "(?!)", name) for name in self._met]
        numbers = [int(match[2]) - self._first for match in matches if match]
        prefixes = {match[1] for match in matches if match}
        is_numbered = len(numbers) == len(matches) and len(prefixes) == 1
        expect(not is_numbered or min(numbers) >= 0, f"features numbered from {self._first}")
        positions: Positions = "exact"
        if names is not None:
            numbers = self._among(names, numbers if is_numbered else None)
        elif is_numbered:
            width, prefix = limited(max(numbers) + 1, MAX_INPUTS, "inputs"), prefixes.pop()
            names, positions = [f"{prefix}{at + self._first}" for at in range(width)], "leading"
        elif self._met:
            names, numbers, positions = list(self._met), list(self._met.values()), "unknown"
        else:
            names, positions = ["f0"], "leading"

        places = np.array(numbers or [0])
        tests = replace(forest.tests, feature=places[forest.tests.feature])
        categorical = sorted(set(tests.feature[list(tests.members)].tolist()))
        codings = tuple(Coding(at, "floor") for at in categorical)
        return replace(
            forest,
            inputs=inputs_of(names, codings, forest.precision),
            tests=tests,
            trees=tuple(_moved(tree, places) for tree in forest.trees),
            codings=codings,
            named=positions != "leading",
            positions=positions,
        )

    def _among(self, names: Sequence[str], numbers: list[int] | None) -> list[int]:
        places = {name: at for at, name in enumerate(names)}
        if not (absent := [name for name in self._met if name not in places]):
            return [places[name] for name in self._met]
        if numbers is None:
            raise InputError(f"the model uses {preview(absent)}, which the names do not include")
        if max(numbers) >= len(names):
            raise InputError(
                f"expected a name for each of at least {max(numbers) + 1} columns, found "
                f"{len(names)}: {preview(names)}"
            )
        return numbers


def _moved(tree: Tree, places: Array) -> Tree:
    if tree.linear is None:
        return tree
    return replace(tree, linear=replace(tree.linear, feature=places[tree.linear.feature]))
