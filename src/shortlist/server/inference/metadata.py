"""What the protocol's other calls say, as the JSON that HTTP sends and gRPC makes messages of."""

from collections.abc import Sequence
from typing import Any

from shortlist import __version__
from shortlist.errors import NotFoundError
from shortlist.schema import Key, Schema
from shortlist.server.core import Core
from shortlist.server.inference.exchange import SCORE
from shortlist.server.inference.inputs import IDS, USER
from shortlist.server.inference.tensors import TEXT
from shortlist.server.triton.config import ConfiguredTensor, TritonConfig

Json = dict[str, Any]

NAME = "shortlist"
MATRIX = "input"
_DATATYPES = {
    "float32": "FP32",
    "float64": "FP64",
    "int32": "INT32",
    "int64": "INT64",
    "bool": "BOOL",
    "category": TEXT,
    "text": TEXT,
}
_STATES = {"serving": "READY", "ready": "READY", "loading": "LOADING", "failed": "UNAVAILABLE"}


def server_metadata() -> Json:
    extensions = ["binary_tensor_data", "model_configuration", "parameters"]
    return {"name": NAME, "version": __version__, "extensions": extensions}


def model_ready(core: Core, model: str, version: str) -> bool:
    try:
        core.describe(model, version)
    except NotFoundError:
        return False
    return not core.stopping


def model_metadata(core: Core, model: str, version: str) -> Json:
    description, config = core.describe(model, version), core.triton_config(model)
    return {
        "name": description.name,
        "versions": core.versions(description.name),
        "platform": NAME,
        "inputs": (config and _as_configured(config, config.inputs)) or _inputs(description.schema),
        "outputs": (config and _as_configured(config, config.outputs))
        or _outputs(description.schema),
    }


def model_config(core: Core, model: str, version: str) -> Json:
    metadata, config = model_metadata(core, model, version), core.triton_config(model)
    batched = config.max_batch_size if config and config.inputs else 0
    return {
        "name": metadata["name"],
        "platform": NAME,
        "backend": NAME,
        "max_batch_size": batched,
        "input": [_configured(tensor, batched) for tensor in metadata["inputs"]],
        "output": [_configured(tensor, batched) for tensor in metadata["outputs"]],
    }


def repository_index(core: Core, only_ready: bool) -> list[Json]:
    return [
        {"name": s.model, "version": s.version, "state": _STATES[s.state], "reason": s.reason}
        for s in core.status()
        if not only_ready or _STATES[s.state] == "READY"
    ]


def _inputs(schema: Schema) -> list[Json]:
    """The cheapest complete request: one matrix if that will do, and ids rather than profiles."""
    inputs = schema.inputs
    if len(inputs) > 1 and all(
        spec.scope == "candidate" and spec.dtype.startswith("float") and not spec.shape
        for spec in inputs
    ):
        widest = max(spec.dtype for spec in inputs)
        return [_tensor(MATRIX, _DATATYPES[widest], -1, len(inputs))]
    tensors, stored = [], set()
    for name, scope, key, rows in (
        (IDS, "item", schema.item_key, -1),
        (USER, "user", schema.user_key, 1),
    ):
        if key is not None:
            tensors.append(_tensor(name, _key_type(key), rows))
            stored.add(scope)
    for spec in inputs:
        if spec.used and spec.scope not in stored:
            rows = 1 if spec.scope in ("context", "user") else -1
            tensors.append(_tensor(spec.name, _DATATYPES[spec.dtype], rows, *spec.shape))
    return tensors


def _outputs(schema: Schema) -> list[Json]:
    several = (len(schema.outputs),) if len(schema.outputs) > 1 else ()
    shapes = {SCORE: several, **dict.fromkeys(schema.outputs, ())}
    return [_tensor(name, "FP64", -1, *shape) for name, shape in shapes.items()]


def _key_type(key: Key) -> str:
    return "INT64" if key.dtype == "integer" else TEXT


def _tensor(name: str, datatype: str, *shape: int) -> Json:
    return {"name": name, "datatype": datatype, "shape": shape}


def _as_configured(config: TritonConfig, tensors: Sequence[ConfiguredTensor]) -> list[Json]:
    return [_tensor(t.name, t.data_type.replace("STRING", TEXT), *config.shape(t)) for t in tensors]


def _configured(tensor: Json, max_batch_size: int) -> Json:
    """With a batch size, Triton leaves the axis of the rows out of the dims."""
    dims = (tensor["shape"][1:] or (1,)) if max_batch_size else tensor["shape"]
    datatype = "STRING" if tensor["datatype"] == TEXT else tensor["datatype"]
    return {"name": tensor["name"], "data_type": f"TYPE_{datatype}", "dims": dims}
