"""The ways to run a network, best first."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from shortlist.compiler.network.analysis.costs import online_cost, whole_cost
from shortlist.compiler.network.analysis.network import Network
from shortlist.compiler.network.passes.fold_scales import fold_scales
from shortlist.compiler.network.passes.regroup_sums import regroup_sums
from shortlist.compiler.network.passes.split_products import split_products
from shortlist.compiler.network.source.graphs import upstream
from shortlist.compiler.network.terms.term import Term

WORTHWHILE = 0.9
"""A plan must cost at most this share of the source graph, whose patterns onnxruntime fuses."""


@dataclass(frozen=True)
class Plan:
    title: str
    values: Sequence[ir.Value]
    """The source's values that terms stand for: results, and what `nodes` read."""
    terms: Sequence[Term]
    nodes: Sequence[ir.Node]
    """The source's nodes that run online as they are."""
    whole: bool = False
    """Whether nothing but inputs is cached."""


def plans(network: Network, rewrite_anyway: bool) -> list[Plan]:
    cut = plain_cut(network)
    scoped = any(spec.scope != "candidate" for spec in network.schema.inputs)
    options = [cut]
    if scoped or rewrite_anyway or network.trace.single:
        split = regroup_sums(split_products(regroup_sums(fold_scales(cut.terms))))
        options.insert(0, replace(cut, title="split by scope, with algebra", terms=split))
        options.sort(key=lambda plan: online_cost(plan.terms))
    budget = WORTHWHILE * whole_cost(cut.terms) if scoped else 0
    better = [plan for plan in options if rewrite_anyway or online_cost(plan.terms) < budget]
    whole = [] if network.trace.single else [_whole(network)]
    # A source that fails on one row, because it squeezes the batch axis away, needs the others.
    return [*better, *whole, *options[len(better) :]]


def _whole(network: Network) -> Plan:
    ports = {port.value for port in network.trace.ports}
    nodes, values = upstream(network.model, network.results, ports.__contains__)
    terms = [network.lifted.terms[value] for value in values]
    return Plan("the whole graph", values, terms, nodes, whole=True)


def plain_cut(network: Network) -> Plan:
    terms = network.lifted.terms
    nodes, values = upstream(network.model, network.results, terms.__contains__)
    return Plan("cut by scope", values, [terms[value] for value in values], nodes)
