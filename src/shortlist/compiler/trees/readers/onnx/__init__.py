"""ONNX graphs that are just a tree ensemble, which score far faster as a forest."""

import mmap
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

_OPERATORS = "TreeEnsemble"


class UnsupportedGraphError(Exception):
    """Why a graph cannot be a forest. It is no refusal: the graph then runs as a network."""


def has_trees(source: Any) -> bool:
    """A quick look at an ONNX file or model, which imports nothing."""
    if isinstance(source, str | PathLike):
        with (
            suppress(OSError, ValueError),
            Path(source).open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            return data.find(_OPERATORS.encode()) >= 0
        return False
    if not type(source).__module__.startswith("onnx"):
        return False
    nodes = getattr(source.graph, "node", source.graph)
    return any(node.op_type.startswith(_OPERATORS) for node in nodes)
