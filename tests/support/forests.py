"""Random forests in the neutral form, with shapes that training would take minutes to reach."""

from dataclasses import replace

import numpy as np

from shortlist.compiler.trees.forest import (
    KEY_MULTIPLIER,
    ZERO_BAND,
    Combination,
    Forest,
    Linear,
    Members,
    Tests,
    Tree,
)
from shortlist.runtime.trees.settings import Coding
from shortlist.schema import Input

RECIPES = {
    "reference": {"depths": [6], "trees": 300, "width": 21},
    "every depth": {"depths": [0, 1, 3, 5, 7, 8, 9, 10, 11, 16], "trees": 10, "width": 5},
    "many borders": {"depths": [4], "trees": 200, "width": 1},
    "outliers": {"depths": [5], "trees": 150, "outputs": 3, "outlier": 1e9},
    "cursor": {"leaves": [2, 3, 16, 17, 31, 64, 65, 128, 200, 256], "trees": 30},
    "levels": {"leaves": [7, 32, 29, 64, 50, 120, 256, 200], "trees": 64, "balanced": True},
    "pieces": {"leaves": [257, 700, 1500], "trees": 5, "precision": "float64"},
    "walk": {"leaves": [257, 700, 1500], "trees": 5, "precision": "float64", "linear": True},
    "float64": {"leaves": [31], "trees": 60, "width": 3, "precision": "float64"},
    "linear": {"leaves": [5, 40], "trees": 9, "precision": "float64", "linear": True},
    "categories": {"depths": [6], "leaves": [20], "trees": 40, "categories": True},
}


def random_forest(
    seed,
    trees,
    depths=(),
    leaves=(),
    width=7,
    outputs=1,
    outlier=1,
    precision="float32",
    linear=False,
    categories=False,
    balanced=False,
):
    rng = np.random.default_rng(seed)
    shapes = [(depth, 2**depth, None) for depth in depths]
    shapes += [(count - 1, count, _children(rng, count, balanced)) for count in leaves]
    made, tests = [], 0
    for index in range(trees):
        nodes, count, children = shapes[index % len(shapes)]
        values = rng.normal(size=(count, outputs)) * 0.1
        values[rng.random(values.shape) < 0.002] *= outlier
        terms = _linear(rng, count, width) if linear else None
        made.append(Tree(np.arange(tests, tests := tests + nodes), values, children, linear=terms))
    made = [replace(tree, leaf_weights=_weights(seed, len(tree.leaves))) for tree in made]
    borders = rng.normal(size=tests).astype(precision).astype(np.float64)
    if precision == "float64":
        close = 1 + rng.integers(4, size=tests) * 1e-12
        special = rng.choice([0.0, ZERO_BAND, -1e-40, 1e300, np.inf], tests)
        borders = np.choose(rng.integers(3, size=tests), [borders, close, special])
    zero = (rng.random(tests) < 0.2) & (precision == "float64")
    forest = Forest(
        "random",
        tuple(Input(f"f{index}", precision) for index in range(width)),
        Tests(rng.integers(width, size=tests), borders, rng.random(tests) < 0.5, zero),
        tuple(made),
        rng.normal(size=outputs),
        tuple(f"out{index}" for index in range(outputs)),
        precision=precision,
    )
    return _with_categories(rng, forest) if categories else forest


def _weights(seed, leaves):
    """A third of the leaves had no training rows."""
    return np.random.default_rng([seed, leaves]).integers(-10, 20, leaves).clip(0).astype(float)


def _children(rng, leaves, balanced):
    children = [[~0, ~1]]
    places = [(0, 0), (0, 1)]
    depths = [1, 1]
    while len(places) < leaves:
        shallowest = np.flatnonzero(np.equal(depths, min(depths)))
        leaf = int(rng.choice(shallowest) if balanced else rng.integers(len(places)))
        depths[leaf] += 1
        depths.append(depths[leaf])
        node, side = places[leaf]
        children[node][side] = len(children)
        places[leaf] = len(children), 0
        places.append((len(children), 1))
        children.append([~leaf, ~(len(places) - 1)])
    return np.array(children)


def _linear(rng, leaves, width):
    start = np.append(0, np.cumsum(rng.integers(3, size=leaves)))
    terms = start[-1]
    return Linear(
        rng.normal(size=leaves), start, rng.integers(width, size=terms), rng.normal(size=terms)
    )


def _with_categories(rng, forest):
    """Inputs 0 and 1 become categories, and the tests on input 2 move to a combination."""
    tests = forest.tests
    members = {
        int(test): Members(rng.choice(np.arange(-2, 12), 4, replace=False), rng.random() < 0.5)
        for test in np.flatnonzero(tests.feature < 2)
    }
    bits = int(np.argmax(tests.feature == 3)), int(np.argmax(tests.feature == 1))
    keys = np.zeros(40, np.uint64)
    for part in np.indices((10, 2, 2)).reshape(3, -1).astype(np.uint64):
        keys = (keys + part * KEY_MULTIPLIER) * KEY_MULTIPLIER
    combination = Combination((0,), bits, keys, rng.normal(size=(41, 1)).astype(np.float32))
    feature = np.where(tests.feature == 2, len(forest.inputs), tests.feature)
    return replace(
        forest,
        inputs=(Input("f0", "category"), Input("f1", "category"), *forest.inputs[2:]),
        tests=replace(tests, feature=feature, members=members),
        codings=(Coding(0, "truncate"), Coding(1, "floor")),
        combinations=(combination,),
    )
