"""Turns the chains of `x == code` that exporters write for a categorical split back into sets."""

from dataclasses import replace

import numpy as np

from shortlist.compiler.trees.forest import Members
from shortlist.compiler.trees.readers.assemble import NO_CHILD, NodeArrays
from shortlist.compiler.trees.readers.onnx import UnsupportedGraphError
from shortlist.inputs.frame import Array
from shortlist.runtime.trees.settings import MISSING_KEY

_LARGEST_CODE = 1 << 24


def with_category_sets(tree: NodeArrays, is_equality: Array) -> NodeArrays:
    """At the nodes marked, a row goes left if it equals the border."""
    if not is_equality.any():
        return tree
    codes = tree.border[is_equality]
    if ((codes % 1 != 0) | (codes < 0) | (codes >= _LARGEST_CODE)).any():
        raise UnsupportedGraphError("it tests for equality with numbers that are not codes")
    kinds, links, members = _subtree_kinds(tree, is_equality), tree.children.copy(), {}
    absorbed = set()
    for head in np.flatnonzero(is_equality).tolist():
        if head in absorbed:
            continue
        chain = [head]
        while (
            is_equality[after := tree.children[chain[-1], 1]]
            and tree.feature[after] == tree.feature[head]
            and kinds[tree.children[after, 0]] == kinds[tree.children[head, 0]]
        ):
            chain.append(int(after))
        absorbed.update(chain)
        links[head, 1] = after
        keys = tree.border[chain].astype(np.int64)
        nan_goes_right = tree.missing[chain].all()
        members[head] = Members(keys if nan_goes_right else np.append(keys, MISSING_KEY), False)
    return replace(tree, children=links, members=members)


def _subtree_kinds(tree: NodeArrays, is_equality: Array) -> list[int]:
    """A number for each node, which is the same for two nodes if all below them is."""
    kinds, seen = [-1] * len(tree.children), dict[object, int]()
    tests = zip(
        tree.feature.tolist(),
        tree.border.tolist(),
        tree.missing.tolist(),
        is_equality.tolist(),
        strict=True,
    )
    traits, links = list(tests), tree.children.tolist()

    def kind(at: int) -> int:
        if kinds[at] < 0:
            left, right = links[at]
            own = (
                tree.values[at].tobytes()
                if left == NO_CHILD
                else (traits[at], kind(left), kind(right))
            )
            kinds[at] = seen.setdefault(own, len(seen))
        return kinds[at]

    # Children mostly come after their parents, so from the end the recursion stays shallow.
    for at in reversed(range(len(kinds))):
        kind(at)
    return kinds
