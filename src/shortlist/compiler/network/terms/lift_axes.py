"""The allow-list of operators that work along axes, and the axes that each one works along.

Such a node keeps rows apart unless the batch lies on one of those axes.
"""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from shortlist.compiler.network.terms.lift_math import einsum_letters
from shortlist.compiler.network.terms.lift_reductions import reduced_axes

_ONE_AXIS = {
    **dict.fromkeys(["Softmax", "LogSoftmax", "Hardmax", "LpNormalization", "TopK"], -1),
    **dict.fromkeys(["ArgMax", "ArgMin", "GatherElements", "ScatterElements"], 0),
}
_ALL_BUT_FIRST = {
    "AveragePool",
    "BatchNormalization",
    "Conv",
    "GlobalAveragePool",
    "GlobalMaxPool",
    "InstanceNormalization",
    "MaxPool",
}
_RECURRENT = {"GRU", "LSTM", "RNN"}


def worked_axes(node: ir.Node, args: Sequence[Any], at: int) -> Collection[int] | None:
    """The axes of input `at` whose elements meet. None if the operator is not on the list."""
    name, rank = node.op_type, len(args[at].shape)
    every = range(rank)
    if name.startswith("Reduce"):
        return every if at else reduced_axes(node, args)
    if name in _ONE_AXIS:
        return [node.attributes.get_int("axis", _ONE_AXIS[name]) % rank]
    if name in ("LayerNormalization", "RMSNormalization"):
        return every if at else every[node.attributes.get_int("axis", -1) :]
    if name in _ALL_BUT_FIRST and not node.attributes.get_int("training_mode"):
        return every if at or len(node.outputs) > 1 else every[1:]
    if name in _RECURRENT and not node.attributes.get_int("layout"):
        return {0: [0, 2], 4: [], 5: [0, 2], 6: [0, 2]}.get(at, every)
    if name in ("MatMul", "Gemm"):
        flipped = bool(node.attributes.get_int(("transA", "transB", "")[at]))
        return [] if at == 2 else [max(rank - 1 - (bool(at) != flipped), 0)]
    if name == "GatherND":
        return every[node.attributes.get_int("batch_dims", 0) :]
    if name == "Einsum":
        words, result = einsum_letters(node, [len(arg.shape) for arg in args])
        return [axis for axis, letter in enumerate(words[at]) if letter not in result]
    return _worked_by_arguments(node, args, at)


def _worked_by_arguments(node: ir.Node, args: Sequence[Any], at: int) -> Collection[int] | None:
    every = range(len(args[at].shape))
    if node.op_type not in ("CumSum", "OneHot", "Pad", "Trilu") or len(args) > 3:
        return None
    if at or any(arg is not None and arg.op != "constant" for arg in args[1:]):
        return every
    if node.op_type == "CumSum":
        return [args[1].data.item() % len(every)]
    if node.op_type == "Pad":
        padded: list[int] = np.flatnonzero(args[1].data.reshape(2, -1).any(axis=0)).tolist()
        return padded
    return every[-2:] if node.op_type == "Trilu" else []
