"""Trees that JSON writes as objects within objects."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from shortlist.inputs.frame import Array

Node = Mapping[str, Any]


def flatten(root: Node, left: str, right: str) -> tuple[list[Node], list[Node], Array]:
    """The inner nodes, the leaves, and `Tree.children` over those two lists."""
    nodes: list[Node] = []
    leaves: list[Node] = []
    children = []
    (nodes if left in root else leaves).append(root)
    for node in nodes:  # Grows as it is read.
        for child in (node[left], node[right]):
            if left in child:
                children.append(len(nodes))
                nodes.append(child)
            else:
                children.append(~len(leaves))
                leaves.append(child)
    return nodes, leaves, np.array(children, np.int64).reshape(-1, 2)
