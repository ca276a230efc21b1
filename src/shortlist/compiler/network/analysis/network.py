"""A source model with all that the compiler has learnt about it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

import onnx_ir as ir
from onnx_ir.passes import common

from shortlist.compiler.network.analysis.id_limits import find_limits, span
from shortlist.compiler.network.analysis.samples import Rows, pin_lengths, read_profiles
from shortlist.compiler.network.analysis.source_costs import exported_cost
from shortlist.compiler.network.analysis.trace import Trace, trace
from shortlist.compiler.network.source.embedding_bags import replace_embedding_bags
from shortlist.compiler.network.source.graphs import OLDEST_OPSET, opset
from shortlist.compiler.network.source.inline_branches import (
    inline_branches,
    inline_constant_branches,
)
from shortlist.compiler.network.source.inputs import RE_EXPORT, Port, read_ports
from shortlist.compiler.network.source.raw_outputs import add_raw_outputs
from shortlist.compiler.network.source.row_positions import replace_row_positions
from shortlist.compiler.network.terms.lift import Lifted, lift
from shortlist.compiler.network.terms.lift_any_length import lift_any_length
from shortlist.compiler.profiles.roles import Roles
from shortlist.errors import ModelError
from shortlist.runtime.network.settings import Limits
from shortlist.schema import Schema


@dataclass(frozen=True)
class Network:
    model: ir.Model
    trace: Trace
    lifted: Lifted
    raw: Sequence[ir.Value]
    limits: Mapping[str, Limits]
    profiles: Rows
    schema: Schema
    source_cost: float
    """What the graph as given costs per candidate, in the units of `costs.py`."""
    mixes_rows: bool = False
    """Whether one candidate was shown to affect another."""
    scattered: str | None = None
    """The input that holds what is left between the ranges of a packed one."""

    @property
    def results(self) -> list[ir.Value]:
        """The outputs, and then their raw values."""
        return [*self.model.graph.outputs, *self.raw]

    @property
    def rowwise(self) -> bool:
        """Whether it is proved that no candidate affects another."""
        return all(value in self.lifted.terms for value in self.results)


def analyse(
    model: ir.Model, roles: Roles, classes: tuple[str, ...] = (), edit: bool = True
) -> Network:
    """With `edit`, exporters' roundabout spellings are replaced by plain ones."""
    inline_constant_branches(model)
    ports = read_ports(model, roles)
    profiles = read_profiles(ports, roles)
    ports = pin_lengths(ports, profiles)
    source_cost = exported_cost(first := trace(model, ports), model.graph)
    traced, lifted = _lifted(model, ports, first, edit)
    count = len(model.graph)
    raw = add_raw_outputs(model)
    if len(model.graph) > count:
        traced, lifted = _lifted(model, ports, trace(model, ports), False)
    limits = find_limits(lifted.terms.values())
    if traced.longer is not None:
        lifted = lift_any_length(model, traced, lifted)
    inputs = tuple(
        replace(spec, span=span(limits[spec.name])) if spec.name in limits else spec
        for spec in (port.spec for port in traced.ports)
    )
    names = _output_names(model, traced)
    schema = Schema(inputs, classes if len(set(classes)) == len(names) > 1 else names)
    network = Network(model, traced, lifted, raw, limits, profiles, schema, source_cost)
    if traced.single and not network.rowwise:
        why = next(iter(obstacles(lifted)), "an input has no fixed length")
        raise ModelError(
            f"the network's batch size is fixed at 1, and cannot safely be raised: {why}; "
            + RE_EXPORT
        )
    return network


def _lifted(
    model: ir.Model, ports: Sequence[Port], traced: Trace, edit: bool
) -> tuple[Trace, Lifted]:
    """Each branch or loop that is replaced lets more of the graph be lifted."""
    while True:
        lifted = lift(model, traced, inputs_only=opset(model) < OLDEST_OPSET)
        if not inline_branches(model, traced, lifted):
            edits = (
                (replace_embedding_bags, replace_row_positions)
                if edit and traced.longer is None
                else ()
            )
            if not any(replace_some(model, traced, lifted) for replace_some in edits):
                return traced, lifted
            model.graph.sort()
            common.RemoveUnusedNodesPass()(model)
        traced = trace(model, ports)


def obstacles(lifted: Lifted) -> list[str]:
    return [f"{node.op_type} {node.name!r}: {why}" for node, why in lifted.reasons.items()]


def _output_names(model: ir.Model, traced: Trace) -> tuple[str, ...]:
    """An output of several values per row gives a name to each."""
    names = []
    for value in model.graph.outputs:
        layout = traced.layout(value)
        if layout is None or traced.tensors(value)[0].dtype.kind not in "biuf":
            raise ModelError(
                f"output {value.name!r}: expected numbers with one row per candidate; "
                "export the scores as plain tensors"
            )
        by_row = layout.axis is not None and layout.outer == 1
        if not (by_row or traced.single) or traced.follows_length(value):
            shape = traced.tensors(value)[-1].shape
            raise ModelError(
                f"output {value.name!r}: expected one row of a fixed width per candidate, found "
                f"shape {shape} for {traced.batches[-1]} candidates; export only the scores"
            )
        width = prod(layout.shape)
        names += [f"{value.name}_{at}" for at in range(width)] if width > 1 else [str(value.name)]
    return tuple(names) if len(names) > 1 else ("score",)
