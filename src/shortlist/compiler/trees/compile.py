"""The tree compiler from end to end."""

import numpy as np

from shortlist.compiler.profiles.roles import Roles
from shortlist.compiler.trees.columns import BinColumns
from shortlist.compiler.trees.forest import Forest
from shortlist.compiler.trees.lower import lower
from shortlist.compiler.trees.verify import verify
from shortlist.compiler.trees.weights import weigh
from shortlist.errors import ModelError
from shortlist.runtime.bundle import Bundle
from shortlist.runtime.structures import write_structure
from shortlist.runtime.trees.shap.weighted import WEIGHTED
from shortlist.runtime.trees.tables import TABLES
from shortlist.runtime.trees.validation import validate

LARGEST_LEAF = 1e150


def compile_forest(forest: Forest, roles: Roles) -> Bundle:
    if any(np.abs(tree.leaves).max() > LARGEST_LEAF for tree in forest.trees):
        raise ModelError(
            f"expected leaves under {LARGEST_LEAF:.0e}; training diverged or the file is corrupt"
        )
    inputs = roles.assign(forest.inputs)
    columns = BinColumns(forest, [spec.scope for spec in inputs])
    (tables, schema), weighted = lower(forest, inputs, columns), weigh(forest, columns.tests)
    validate(tables, schema)
    verify(forest, tables)
    return Bundle(
        "trees", schema, {}, write_structure(tables, TABLES) | write_structure(weighted, WEIGHTED)
    )
