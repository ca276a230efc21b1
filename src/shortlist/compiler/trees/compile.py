"""The tree compiler from end to end."""

import numpy as np

from shortlist.compiler.profiles.roles import Roles
from shortlist.compiler.trees.forest import Forest
from shortlist.compiler.trees.lower import lower
from shortlist.compiler.trees.verify import verify
from shortlist.errors import ModelError
from shortlist.runtime.bundle import Bundle
from shortlist.runtime.trees.tables import write_tables
from shortlist.runtime.trees.validation import validate

LARGEST_LEAF = 1e150


def compile_forest(forest: Forest, roles: Roles) -> Bundle:
    if any(np.abs(tree.leaves).max() > LARGEST_LEAF for tree in forest.trees):
        raise ModelError(
            f"expected leaves under {LARGEST_LEAF:.0e}; training diverged or the file is corrupt"
        )
    tables, schema = lower(forest, roles.assign(forest.inputs))
    validate(tables, schema)
    verify(forest, tables)
    return Bundle("trees", schema, {}, write_tables(tables))
