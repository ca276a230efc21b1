"""Writes a plan as a bundle: the offline graph of each stored scope, and the online graphs."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from math import prod
from typing import Literal

import numpy as np
import onnx_ir as ir

from shortlist.compiler.network.analysis.network import Network
from shortlist.compiler.network.analysis.trace import RowAxis
from shortlist.compiler.network.emit.graph_writer import GraphWriter
from shortlist.compiler.network.emit.kernels import KernelWriter
from shortlist.compiler.network.emit.term_emitter import TermEmitter
from shortlist.compiler.network.kernel.region import kernel_regions
from shortlist.compiler.network.kernel.storage import KernelData
from shortlist.compiler.network.passes.choose_cached import (
    CachedTensor,
    choose_tables,
)
from shortlist.compiler.network.plan import NetworkPlan
from shortlist.compiler.network.report import describe
from shortlist.compiler.network.source.embedding_tables import tables_of
from shortlist.compiler.network.terms.term import REQUEST, STORED, Term, Varies
from shortlist.inputs.frame import Array
from shortlist.runtime.bundle import Bundle, MappedArray
from shortlist.runtime.network.settings import NetworkSettings, Stage

CHUNK_ELEMENTS = 1 << 21
"""Of the widest tensor in one run. onnxruntime never gives its working memory back."""
LEAST_CHUNK = 32
PER_CANDIDATE = Varies.ITEM | Varies.CANDIDATE
EVERYTHING = PER_CANDIDATE | REQUEST

Files = dict[str, bytes]


def assemble(network: Network, plan: NetworkPlan, notes: Mapping[str, str]) -> Bundle:
    tables = choose_tables(plan.terms, inputs_only=plan.whole)
    files: Files = {}
    data = KernelData()
    online, mixed = _online(network, plan, tables, "online", files, data), None
    takes_rows = network.trace.single or all(port.batched for port in network.trace.ports)
    if any(term.varies & REQUEST for term in plan.terms) and (takes_rows or not plan.nodes):
        mixed = _online(network, plan, tables, "mixed", files, data)
    offline = {
        scope: offline_graph(network, held, scope, files)
        for scope in STORED
        if (held := {table.name: table.terms for table in tables if table.scope == scope})
    }
    facts = describe(network, plan, tables, online) | dict(notes)
    settings = NetworkSettings(
        online, mixed, offline, dict(network.limits), network.mixes_rows, facts, network.scattered
    )
    has_kernel = any(stage and stage.kernels for stage in (online, mixed))
    return as_bundle(network, asdict(settings), files, data.arrays() if has_kernel else {})


def as_bundle(
    network: Network, settings: Mapping[str, object], files: Files, arrays: Mapping[str, Array]
) -> Bundle:
    mapped = {name: MappedArray(v) for name, v in {**tables_of(network.model), **arrays}.items()}
    return Bundle("network", network.schema, settings, files, arrays=mapped)


def offline_graph(
    network: Network, outputs: Mapping[str, Sequence[Term]], name: str, files: Files
) -> Stage:
    """From inputs with a row each, to matrices of flattened terms."""
    writer = GraphWriter(network.model)
    roots = [term for terms in outputs.values() for term in terms]
    emitter = TermEmitter(writer, roots, [], EVERYTHING)
    for output, terms in outputs.items():
        writer.output(emitter.side_by_side(terms).name, output)
    files[f"{name}.onnx"] = writer.finish()
    return Stage(f"{name}.onnx", writer.inputs, tuple(outputs), _chunk(emitter.tensors.widest))


def _online(
    network: Network,
    plan: NetworkPlan,
    tables: Sequence[CachedTensor],
    name: Literal["online", "mixed"],
    files: Files,
    data: KernelData,
) -> Stage:
    """Kernels, and a graph for whatever follows the last."""
    by_row = PER_CANDIDATE if name == "online" else EVERYTHING
    cached = {term for table in tables for term in table.terms}
    kernels = KernelWriter(network.model, tables, plan.grids, data)
    for region in kernel_regions(plan.terms, cached, by_row):
        kernels.add(region, name)
    files |= kernels.files
    given, widest, file, inputs = kernels.given, kernels.widest, None, tuple[str, ...]()
    if given and not plan.nodes and all(t in given and t.dtype == np.float32 for t in plan.terms):
        names = {value: given[term] for value, term in zip(plan.values, plan.terms, strict=True)}
    else:
        writer, file = GraphWriter(network.model), f"{name}.onnx"
        emitter = TermEmitter(writer, plan.terms, tables, by_row, given)
        names = _write_results(network, plan, writer, emitter)
        files[file], inputs = writer.finish(), writer.inputs
        widest = max(widest, emitter.tensors.widest, _widest_exported(network, plan))
    return Stage(
        file,
        tuple(sorted(kernels.inputs.union(inputs))),
        tuple(names[value] for value in network.model.graph.outputs),
        _chunk(widest) if network.rowwise else None,
        tuple(names[value] for value in network.raw),
        kernels=tuple(kernels.kernels),
        graph_inputs=inputs if given else (),
    )


def _write_results(
    network: Network, plan: NetworkPlan, writer: GraphWriter, emitter: TermEmitter
) -> dict[ir.Value, str]:
    tensors, layout = emitter.tensors, network.trace.layout
    made = dict(zip(plan.values, map(emitter.tensor, plan.terms), strict=True))
    if plan.nodes:
        given = {v: tensors.to_source(made[v], layout(v) or RowAxis((), None), True) for v in made}
        writer.keep(plan.nodes, given)
    names = {value: f"shortlist:result:{at}" for at, value in enumerate(network.results)}
    for value, output in names.items():
        writer.output(tensors.widen(made[value]).name if value in made else str(value.name), output)
    return names


def _widest_exported(network: Network, plan: NetworkPlan) -> int:
    nodes = plan.nodes if network.trace.longer is None else list(network.model.graph)
    kept = (network.trace.layout(value) for node in nodes for value in node.outputs if value.name)
    return max((prod(found.shape) for found in kept if found and found.axis is not None), default=1)


def _chunk(widest: int) -> int:
    return max(LEAST_CHUNK, CHUNK_ELEMENTS // widest)
