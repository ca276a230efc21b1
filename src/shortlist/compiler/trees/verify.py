"""Checks the compiled forest against the plain scorer, on rows chosen to be hard."""

from collections.abc import Callable

import numpy as np

from shortlist.compiler.trees.forest import KEY_MULTIPLIER, Forest
from shortlist.compiler.trees.reference import reference_scores
from shortlist.errors import ModelError
from shortlist.inputs.frame import Array
from shortlist.runtime.kernels.isa import chosen
from shortlist.runtime.kernels.steps import SPAN
from shortlist.runtime.trees.kernel import Kernel, Matrix
from shortlist.runtime.trees.settings import INVALID_KEY, MISSING_KEY
from shortlist.runtime.trees.tables import Tables

_ROWS = 100
_CALLS = (1, 24, _ROWS, SPAN)
"""Calls of these sizes take different paths through the kernel."""
_MOST_CELLS = 1 << 22
"""A model on hashed features, or a damaged one, can have a million inputs. It gets fewer rows."""


def verify(forest: Forest, tables: Tables) -> None:
    values, keys = hard_rows(forest, min(_ROWS, _MOST_CELLS // len(forest.inputs)))
    expected, sizes = reference_scores(forest, values, keys)
    kernel = Kernel(tables, chosen())
    scores = kernel_scorer(kernel, tables, values.shape[1])
    for count in _CALLS:
        rows = np.arange(count if len(values) == _ROWS else min(count, len(values))) % len(values)
        found = scores(values[rows], keys[rows])
        with np.errstate(invalid="ignore"):
            wrong = np.abs(found - expected[rows]) > tables.error_bound + 1e-13 * sizes[rows]
        wrong |= np.isnan(found) != np.isnan(expected[rows])
        if wrong.any():
            raise ModelError(
                f"the {kernel.isa.name} kernel scored a test row {found[wrong][0]}, and the model "
                f"says {expected[rows][wrong][0]}. This is a fault in Shortlist; please report it"
            )


def kernel_scorer(kernel: Kernel, tables: Tables, width: int) -> Callable[[Array, Array], Array]:
    """Gives raw scores from the arguments of `reference_scores`."""
    layout = Matrix({index: index for index in range(width)}, width, tables.precision == "float64")
    program = kernel.scoring([], [layout])

    def scores(values: Array, keys: Array) -> Array:
        with np.errstate(over="ignore"):
            matrix = values.astype(tables.precision)
        arrays = [np.empty((len(values), len(tables.bias)))]
        if tables.lookups:
            arrays.append(np.ascontiguousarray(keys.T[[own.input for own in tables.codings]]))
        if tables.linear_inputs:
            arrays.append(np.ascontiguousarray(matrix[:, tables.linear_inputs], np.float64))
        program.run(len(values), *arrays, matrix)
        return arrays[0]

    return scores


def hard_rows(forest: Forest, rows: int, seed: int = 0) -> tuple[Array, Array]:
    """Values on and beside the borders, and the keys of known and unknown categories."""
    rng, tests = np.random.default_rng(seed), forest.tests
    shape = rows, len(forest.inputs)
    order = np.argsort(tests.feature, kind="stable")
    ends = np.searchsorted(tests.feature[order], np.arange(shape[1] + 1))
    picks = ends[:-1] + (rng.random(shape) * np.diff(ends)).astype(int)
    with np.errstate(over="ignore"):
        values = np.append(tests.border[order], 0)[picks].astype(forest.precision)
        nudged = np.nextafter(values, rng.choice([-np.inf, np.inf], shape).astype(values.dtype))
    values = np.where(rng.random(shape) < 0.6, nudged, values).astype(np.float64)
    values = np.where(
        rng.random(shape) < 0.1, rng.choice([np.nan, 0, np.inf, -np.inf], shape), values
    )

    known = {coding.input: [np.array([MISSING_KEY, INVALID_KEY])] for coding in forest.codings}
    for test, members in tests.members.items():
        known[int(tests.feature[test])].append(members.keys)
    for combination in forest.combinations:
        if len(combination.inputs) == 1 and not combination.tests:
            unhashed = combination.keys * np.uint64(pow(KEY_MULTIPLIER, -2, 2**64))
            known[combination.inputs[0]].append(unhashed.view(np.int64))
    keys = np.zeros(shape, np.int64)
    for feature, choices in known.items():
        keys[:, feature] = rng.choice(np.concatenate(choices), rows)
    return values, keys
