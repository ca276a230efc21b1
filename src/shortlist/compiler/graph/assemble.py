"""Writes a plan as a bundle: the offline graph of each stored scope, and the online graphs."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from math import prod

from shortlist.compiler.graph.cache import Table, choose_tables, group_columns
from shortlist.compiler.graph.emit import Emitter
from shortlist.compiler.graph.network import Network
from shortlist.compiler.graph.plan import Plan
from shortlist.compiler.graph.report import describe
from shortlist.compiler.graph.terms import REQUEST, STORED, Term, Varies
from shortlist.compiler.graph.trace import Layout
from shortlist.compiler.graph.writer import Writer
from shortlist.runtime.bundle import Bundle
from shortlist.runtime.network.settings import Settings, Stage

CHUNK_ELEMENTS = 1 << 21
"""Of the widest tensor in one run. onnxruntime never gives its working memory back."""
LEAST_CHUNK = 32
PER_CANDIDATE = Varies.ITEM | Varies.CANDIDATE

Graph = tuple[Stage, bytes]


def assemble(network: Network, plan: Plan, notes: Mapping[str, str]) -> Bundle:
    terms = group_columns(plan.terms)
    tables = choose_tables(terms, inputs_only=plan.whole)
    graphs = {"online": _online(network, plan, terms, tables, PER_CANDIDATE, "online")}
    takes_rows = network.trace.single or all(port.batched for port in network.trace.ports)
    if any(term.varies & REQUEST for term in terms) and (takes_rows or not plan.nodes):
        graphs["mixed"] = _online(network, plan, terms, tables, ~Varies.NEVER, "mixed")
    for scope in STORED:
        if held := {table.name: table.terms for table in tables if table.scope == scope}:
            graphs[scope] = side_by_side(network, held, scope)
    stages = {name: stage for name, (stage, _) in graphs.items()}
    settings = Settings(
        stages.pop("online"),
        stages.pop("mixed", None),
        stages,
        dict(network.limits),
        network.mixes_rows,
        describe(network, plan, terms, tables) | dict(notes),
    )
    files = {stage.file: data for stage, data in graphs.values()}
    return Bundle("network", network.schema, asdict(settings), files)


def side_by_side(network: Network, outputs: Mapping[str, Sequence[Term]], name: str) -> Graph:
    """A graph from inputs with a row each, to matrices of flattened terms."""
    writer = Writer(network.model)
    roots = [term for terms in outputs.values() for term in terms]
    emitter = Emitter(writer, roots, [], ~Varies.NEVER)
    tensors = emitter.tensors
    for output, terms in outputs.items():
        parts = [tensors.reshape(emitter.tensor(term), (term.size,)) for term in terms]
        writer.output(tensors.widen(tensors.concat(parts, 0)).name, output)
    return _graph(writer, name, list(outputs), [], tensors.widest)


def _online(
    network: Network,
    plan: Plan,
    terms: Sequence[Term],
    tables: Sequence[Table],
    by_row: Varies,
    name: str,
) -> Graph:
    writer = Writer(network.model)
    emitter = Emitter(writer, terms, tables, by_row)
    tensors = emitter.tensors
    made = {value: emitter.tensor(term) for value, term in zip(plan.values, terms, strict=True)}
    layouts = {value: network.trace.layout(value) or Layout((), None) for value in made}
    if plan.nodes:
        writer.keep(plan.nodes, {v: tensors.to_source(made[v], layouts[v], True) for v in made})
    names = {value: f"shortlist:result:{at}" for at, value in enumerate(network.results)}
    for value, output in names.items():
        writer.output(tensors.widen(made[value]).name if value in made else str(value.name), output)
    kept = (network.trace.layout(value) for n in plan.nodes for value in n.outputs if value.name)
    widths = [prod(layout.shape) for layout in kept if layout and layout.axis is not None]
    outputs = [names[value] for value in network.model.graph.outputs]
    widest = max([tensors.widest, *widths]) if network.rowwise else None
    return _graph(writer, name, outputs, [names[value] for value in network.raw], widest)


def _graph(
    writer: Writer, name: str, outputs: Sequence[str], raw: Sequence[str], widest: int | None
) -> Graph:
    inputs = tuple(value.name for value in writer.graph.input)
    chunk = None if widest is None else max(LEAST_CHUNK, CHUNK_ELEMENTS // widest)
    return Stage(f"{name}.onnx", inputs, tuple(outputs), chunk, tuple(raw)), writer.finish()
