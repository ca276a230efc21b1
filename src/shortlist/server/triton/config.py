"""The parts of a model's `config.pbtxt` that decide what its callers see."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

from shortlist.errors import ModelError, preview
from shortlist.system.toml_files import read_text

CONFIG_FILE = "config.pbtxt"
FIL = "fil"

_BACKENDS = ("", FIL, "onnxruntime", "onnxruntime_onnx", "shortlist")
_FILES = {
    "xgboost": "xgboost.model",
    "xgboost_json": "xgboost.json",
    "xgboost_ubj": "xgboost.ubj",
    "lightgbm": "model.txt",
    "treelite_checkpoint": "checkpoint.tl",
}
"""The file that FIL opens for each `model_type`."""
DATA_TYPES = (
    *("INVALID", "BOOL", "UINT8", "UINT16", "UINT32", "UINT64", "INT8", "INT16", "INT32", "INT64"),
    *("FP16", "FP32", "FP64", "STRING"),
)
_MESSAGES = {
    "Config": {
        "platform": "string",
        "backend": "string",
        "max_batch_size": "int32",
        "input": "repeated Tensor",
        "output": "repeated Tensor",
        "default_model_filename": "string",
        "version_policy": "Policy",
        "parameters": "repeated Parameter",
    },
    "Tensor": {"name": "string", "data_type": "DataType", "dims": "repeated int64"},
    "Policy": {"latest": "Versions", "all": "Versions", "specific": "Versions"},
    "Versions": {"num_versions": "uint32", "versions": "repeated int64"},
    "Parameter": {"key": "string", "value": "Value"},
    "Value": {"string_value": "string"},
}
"""Triton's own schema, as far as it is read. Other fields tune a server, and are passed over."""
_LIST_WITHOUT_COLON = re.compile(r"""("[^"\n]*"|'[^'\n]*'|#.*)|\w(?=\s*\[)""")


@dataclass(frozen=True)
class ConfiguredTensor:
    name: str
    data_type: str
    """One of `DATA_TYPES`."""
    dims: tuple[int, ...]
    """As written: with the axis of the rows only if `max_batch_size` is 0."""


@dataclass(frozen=True)
class TritonConfig:
    backend: str
    max_batch_size: int
    inputs: tuple[ConfiguredTensor, ...]
    outputs: tuple[ConfiguredTensor, ...]
    file: str
    """The model's file in each version's folder, if the configuration tells."""
    keep: float
    """How many of the highest versions are to be loaded."""
    only: frozenset[str]
    """The versions that may be served. Empty for all."""
    gives_classes: bool = False
    """Whether FIL's output is the predicted class."""
    threshold: float = 0.5

    def allowed(self, versions: Collection[str]) -> list[str]:
        """Triton passes over a folder such as `2.old`, which would outrank `2` here."""
        numbered = [name for name in versions if re.fullmatch("0|[1-9][0-9]*", name)]
        return [name for name in numbered or versions if name in self.only or not self.only]

    def shape(self, tensor: ConfiguredTensor) -> tuple[int, ...]:
        """With the axis of the rows."""
        return (-1, *tensor.dims) if self.max_batch_size else tensor.dims


def read_config(path: Path) -> TritonConfig:
    text = read_text(path, ModelError)
    if not text.strip():
        raise ModelError(
            f"{path} is empty, as after a failed write; if it is not needed, delete it"
        )
    # protobuf passes over a list that it does not know only if the optional colon is there.
    text = _LIST_WITHOUT_COLON.sub(lambda found: found[1] or f"{found[0]}:", text)
    try:
        return _config(text_format.Parse(text, _config_type()(), allow_unknown_field=True))
    except (text_format.ParseError, ValueError, RecursionError) as error:
        raise ModelError(f"{path}: {str(error)[:300]}") from None


def _config(message: Any) -> TritonConfig:
    backend = message.backend or message.platform
    if backend not in _BACKENDS:
        raise ValueError(
            f"expected the backend 'fil' or 'onnxruntime', found {preview([backend])}; export the "
            "model to ONNX, or write an ensemble as a pipeline.toml"
        )
    options = {entry.key: entry.value.string_value for entry in message.parameters}
    fil, policy = backend == FIL, message.version_policy
    file = message.default_model_filename or (
        _FILES.get(options.get("model_type", ""), "") if fil else "model.onnx"
    )
    if Path(file).name != file:
        raise ValueError(f"expected default_model_filename without a folder, found {file!r}")
    classifies = _flag(options, "output_class" if "output_class" in options else "is_classifier")
    only = frozenset(map(str, policy.specific.versions))
    return TritonConfig(
        backend,
        max(message.max_batch_size, 0),
        tuple(map(_tensor, message.input)),
        tuple(map(_tensor, message.output)),
        file,
        math.inf if policy.HasField("all") or only else policy.latest.num_versions,
        only,
        fil and classifies and not _flag(options, "predict_proba"),
        float(options.get("threshold", 0.5)) if fil else 0.5,
    )


def _flag(options: dict[str, str], key: str) -> bool:
    value = options.get(key, "false")
    if value.lower() not in ("true", "false"):
        raise ValueError(f"expected the parameter {key} as true or false, found {value!r}")
    return value.lower() == "true"


def _tensor(message: Any) -> ConfiguredTensor:
    if not (message.name and message.data_type and message.dims) or min(message.dims) < -1:
        raise ValueError(f"expected a name, a data_type and dims for the tensor {message.name!r}")
    return ConfiguredTensor(message.name, DATA_TYPES[message.data_type], tuple(message.dims))


@cache
def _config_type() -> Any:
    file = FileDescriptorProto(name="triton.proto")
    types = file.enum_type.add(name="DataType")
    for number, name in enumerate(DATA_TYPES):
        types.value.add(name=f"TYPE_{name}", number=number)
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (key, kind) in enumerate(fields.items(), 1):
            label, _, kind = kind.rpartition(" ")
            typed: Any = {"type": f"TYPE_{kind.upper()}"} if kind.islower() else {"type_name": kind}
            label = f"LABEL_{(label or 'optional').upper()}"
            message.field.add(name=key, number=number, label=label, **typed)
    pool = DescriptorPool()
    pool.Add(file)
    return GetMessageClass(pool.FindMessageTypeByName("Config"))
