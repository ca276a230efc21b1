"""Writes a plan as a bundle: the offline graph of each stored scope, and the online graphs."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from math import prod
from typing import Literal

from shortlist.compiler.network.analysis.network import Network
from shortlist.compiler.network.analysis.trace import RowAxis
from shortlist.compiler.network.emit.emitter import Emitter
from shortlist.compiler.network.emit.writer import GraphWriter
from shortlist.compiler.network.passes.choose_cached import (
    CachedTensor,
    choose_tables,
    group_columns,
)
from shortlist.compiler.network.passes.fuse_attention import Fusion, fuse_attention
from shortlist.compiler.network.plan import Plan
from shortlist.compiler.network.report import describe
from shortlist.compiler.network.source.embedding_tables import tables_of
from shortlist.compiler.network.terms.term import REQUEST, STORED, Term, Varies, ordered
from shortlist.runtime.bundle import Bundle, MappedArray
from shortlist.runtime.network.settings import (
    ATTENTION_OPERANDS,
    Attention,
    NetworkSettings,
    Stage,
    attention_name,
)

CHUNK_ELEMENTS = 1 << 21
"""Of the widest tensor in one run. onnxruntime never gives its working memory back."""
LEAST_CHUNK = 32
PER_CANDIDATE = Varies.ITEM | Varies.CANDIDATE
EVERYTHING = PER_CANDIDATE | REQUEST

Files = dict[str, bytes]


def assemble(network: Network, plan: Plan, notes: Mapping[str, str]) -> Bundle:
    plan = replace(plan, terms=group_columns(plan.terms))
    tables = choose_tables(plan.terms, inputs_only=plan.whole)
    fusion = fuse_attention(plan.terms, {term for table in tables for term in table.terms})
    files: Files = {}
    online, mixed = _online(network, plan, tables, fusion, "online", files), None
    takes_rows = network.trace.single or all(port.batched for port in network.trace.ports)
    if any(term.varies & REQUEST for term in plan.terms) and (takes_rows or not plan.nodes):
        mixed = _online(network, plan, tables, None, "mixed", files)
    offline = {
        scope: offline_graph(network, held, scope, files)
        for scope in STORED
        if (held := {table.name: table.terms for table in tables if table.scope == scope})
    }
    facts = describe(network, plan, tables, fusion) | dict(notes)
    settings = NetworkSettings(
        online,
        mixed,
        offline,
        dict(network.limits),
        network.mixes_rows,
        facts,
        network.scattered,
        _no_nulls(plan.terms),
    )
    return as_bundle(network, asdict(settings), files)


def as_bundle(network: Network, settings: Mapping[str, object], files: Files) -> Bundle:
    arrays = {name: MappedArray(table) for name, table in tables_of(network.model).items()}
    return Bundle("network", network.schema, settings, files, arrays=arrays)


def offline_graph(
    network: Network, outputs: Mapping[str, Sequence[Term]], name: str, files: Files
) -> Stage:
    """From inputs with a row each, to matrices of flattened terms."""
    writer = GraphWriter(network.model)
    roots = [term for terms in outputs.values() for term in terms]
    emitter = Emitter(writer, roots, [], EVERYTHING)
    for output, terms in outputs.items():
        writer.output(emitter.side_by_side(terms).name, output)
    files[f"{name}.onnx"] = writer.finish()
    return Stage(f"{name}.onnx", writer.inputs, tuple(outputs), _chunk(emitter.tensors.widest))


def _online(
    network: Network,
    plan: Plan,
    tables: Sequence[CachedTensor],
    fusion: Fusion | None,
    name: Literal["online", "mixed"],
    files: Files,
) -> Stage:
    writer, layout = GraphWriter(network.model), network.trace.layout
    weights = {term: attention_name(at) for at, term in enumerate(fusion.results if fusion else ())}
    by_row = PER_CANDIDATE if name == "online" else EVERYTHING
    emitter = Emitter(writer, plan.terms, tables, by_row, weights)
    tensors = emitter.tensors
    made = dict(zip(plan.values, map(emitter.tensor, plan.terms), strict=True))
    if plan.nodes:
        given = {v: tensors.to_source(made[v], layout(v) or RowAxis((), None), True) for v in made}
        writer.keep(plan.nodes, given)
    names = {value: f"shortlist:result:{at}" for at, value in enumerate(network.results)}
    for value, output in names.items():
        writer.output(tensors.widen(made[value]).name if value in made else str(value.name), output)
    attention = _attention(network, fusion, tables, writer, files) if fusion else None
    nodes = plan.nodes if network.trace.longer is None else list(network.model.graph)
    kept = (layout(value) for node in nodes for value in node.outputs if value.name)
    widths = [prod(found.shape) for found in kept if found and found.axis is not None]
    files[f"{name}.onnx"] = writer.finish()
    return Stage(
        f"{name}.onnx",
        writer.inputs,
        tuple(names[value] for value in network.model.graph.outputs),
        _chunk(max([tensors.widest, *widths])) if network.rowwise else None,
        tuple(names[value] for value in network.raw),
        attention,
    )


def _attention(
    network: Network,
    fusion: Fusion,
    tables: Sequence[CachedTensor],
    online: GraphWriter,
    files: Files,
) -> Attention:
    """Both graphs declare every input, so that one feed serves both."""
    writer = GraphWriter(network.model)
    emitter = Emitter(writer, [*fusion.rows, *fusion.shared], tables, PER_CANDIDATE)
    for terms, output in zip((fusion.rows, fusion.shared), ATTENTION_OPERANDS, strict=True):
        writer.output(emitter.side_by_side(terms).name, output)
    online.adopt_inputs(writer)
    writer.adopt_inputs(online, but={attention_name(at) for at in range(len(fusion.results))})
    files["attention.onnx"] = writer.finish()
    return Attention("attention.onnx", fusion.program)


def _no_nulls(terms: Sequence[Term]) -> tuple[str, ...]:
    """An input that passes a `Where` is left alone: that is how a network fills in its nulls."""

    def inputs(roots: list[Term]) -> set[str]:
        found = (term for term in ordered(roots) if term.op == "input")
        return {term.detail.name for term in found if term.dtype.kind == "f"}

    every = ordered(terms)
    rounded = inputs([term for term in every if term.op == "int8"])
    return tuple(sorted(rounded - inputs([term for term in every if term.operator == "Where"])))


def _chunk(widest: int) -> int:
    return max(LEAST_CHUNK, CHUNK_ELEMENTS // widest)
