"""Compiles an ONNX graph into offline graphs for users and items, and an online graph.

`compile.py` lists the passes in order.
"""

from os import PathLike
from pathlib import Path

_CLASSES = {("ModelProto", "onnx"), ("Model", "onnx_ir"), ("Module", "torch")}


def is_network(source: object) -> bool:
    """Whether this is an ONNX file or model, or a PyTorch module. It imports none of them."""
    if isinstance(source, str | PathLike):
        return Path(source).suffix.lower() == ".onnx"
    kinds = type(source).__mro__
    return any((kind.__name__, kind.__module__.partition(".")[0]) in _CLASSES for kind in kinds)
