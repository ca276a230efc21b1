"""A reply's tensors under the names, types and shapes that `config.pbtxt` gives them."""

import re
from collections.abc import Sequence
from math import prod

import numpy as np

from shortlist.errors import InputError, preview
from shortlist.inputs.frame import Array
from shortlist.results import Ranking, Scores
from shortlist.server.triton.config import FIL, ConfiguredTensor, TritonConfig

SHAP = "treeshap_output"
"""FIL's name for each input's contributions."""


def wanted_outputs(config: TritonConfig, asked: Sequence[str]) -> list[ConfiguredTensor]:
    """Those asked for, or else all but a classifier's label, which a compiled model lacks."""
    if asked:
        return [tensor for tensor in config.outputs if tensor.name in asked]
    return _scores(config) or list(config.outputs)


def explains(config: TritonConfig, tensors: Sequence[ConfiguredTensor]) -> bool:
    return config.backend == FIL and any(tensor.name == SHAP for tensor in tensors)


def configured_outputs(
    config: TritonConfig,
    tensors: Sequence[ConfiguredTensor],
    result: Scores | Ranking,
    ranked: bool,
) -> dict[str, Array]:
    """Unless the caller wants them `ranked`, the rows are in the order of its request."""
    rows = slice(None) if ranked or isinstance(result, Scores) else np.argsort(result.indices)
    return {tensor.name: _output(config, tensor, result)[rows] for tensor in tensors}


def _scores(config: TritonConfig) -> list[ConfiguredTensor]:
    return [tensor for tensor in config.outputs if tensor.data_type.startswith("FP")]


def _output(config: TritonConfig, tensor: ConfiguredTensor, result: Scores | Ranking) -> Array:
    values = result.values if isinstance(result, Scores) else result.scores
    columns = values.reshape(len(values), len(result.outputs))
    shape = config.shape(tensor)[1:]
    if config.backend == FIL:
        # FIL leaves out the axes of size 1, so its callers get one score a row as a flat array.
        shape = tuple(size for size in shape if size != 1)
        if tensor.name == SHAP and isinstance(result, Ranking) and result.contributions is not None:
            columns = result.contributions
        elif config.gives_classes:
            one = columns.shape[1] == 1
            columns = columns.astype(np.float32) > config.threshold if one else columns.argmax(1)
        elif not shape and columns.shape[1] > 1:
            columns = columns.argmax(1)  # XGBoost's multi:softmax.
    elif (named := _columns_of(tensor.name, result.outputs)) or _scores(config) != [tensor]:
        columns = columns[:, named]
    width = prod(columns.shape[1:])
    if width == 1 and shape == (2,):
        # A binary classifier's score is the probability of its second class.
        columns, width = np.column_stack([1 - columns, columns]), 2
    if shape == (-1,):
        shape = (width,)
    if prod(shape) != width or tensor.data_type == "STRING":
        raise InputError(
            f"config.pbtxt gives the output {tensor.name!r} as TYPE_{tensor.data_type} with dims "
            f"{list(tensor.dims)}, but the model gives {width} numbers a row for it; its outputs "
            f"are {preview(result.outputs)}"
        )
    dtype = tensor.data_type.lower().replace("fp", "float")
    return np.ascontiguousarray(columns, dtype).reshape(len(values), *shape)


def _columns_of(name: str, outputs: tuple[str, ...]) -> list[int]:
    """A network's output `y` of several columns is known as `y_0`, `y_1` and so on."""
    if name in outputs:
        return [outputs.index(name)]
    return [at for at, own in enumerate(outputs) if re.fullmatch(rf"{re.escape(name)}_\d+", own)]
