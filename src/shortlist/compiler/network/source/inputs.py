"""Reads a network's inputs from its graph."""

from dataclasses import dataclass, replace
from typing import cast, get_args

import onnx_ir as ir

from shortlist.compiler.network.source.embedding_tables import is_weight
from shortlist.compiler.profiles.roles import Roles
from shortlist.errors import InputError, ModelError
from shortlist.schema import DataType, Input

RE_EXPORT = (
    "export it again with a dynamic first axis on every input "
    "(in PyTorch, dynamic_shapes or dynamic_axes)"
)


@dataclass(frozen=True)
class Port:
    """An input of the source graph."""

    value: ir.Value
    spec: Input
    batched: bool
    """False if the graph takes it once per call, whatever the number of candidates."""
    has_axis: bool
    """False if the graph takes it without a leading axis for the row."""


def read_ports(model: ir.Model, roles: Roles) -> list[Port]:
    """If no port is batched, the model was exported for one row at a time."""
    ports = [_port(value) for value in model.graph.inputs if not is_weight(value)]
    if not ports:
        raise ModelError("expected a network with inputs, found none")
    dynamic = any(port.batched for port in ports)
    if not dynamic and not any(port.has_axis for port in ports):
        found = f"{ports[0].spec.name!r} has the fixed shape {ports[0].spec.shape}"
        raise ModelError(f"the network has no batch axis: {found}; {RE_EXPORT}")
    specs = roles.assign([port.spec for port in ports])
    return [
        replace(port, spec=_once(spec) if dynamic and not port.batched else spec)
        for port, spec in zip(ports, specs, strict=True)
    ]


def _port(value: ir.Value) -> Port:
    name = str(value.name)
    if not isinstance(value.type, ir.TensorType) or value.shape is None:
        raise ModelError(f"input {name!r}: expected a tensor with a declared shape; {RE_EXPORT}")
    dtype = value.type.dtype.numpy().name
    if dtype not in get_args(DataType):
        raise ModelError(
            f"input {name!r}: expected float32, float64, int32, int64 or bool, found "
            f"{value.type.dtype.name.lower()}; export the model with one of those"
        )
    sizes = tuple(size if isinstance(size, int) and size >= 0 else -1 for size in value.shape)
    has_axis = sizes[:1] in ((-1,), (1,))
    used = bool(value.uses()) or value.is_graph_output()
    spec = Input(name, cast(DataType, dtype), sizes[has_axis:], used=used)
    return Port(value, spec, sizes[:1] == (-1,), has_axis)


def _once(spec: Input) -> Input:
    if spec.scope == "item":
        raise InputError(f"is in items, but has no batch axis; {RE_EXPORT}", column=spec.name)
    return replace(spec, scope="context") if spec.scope == "candidate" else spec
