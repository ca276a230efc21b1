"""The ways to run a network, best first."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from shortlist.compiler.network.analysis.costs import online_cost
from shortlist.compiler.network.analysis.network import Network
from shortlist.compiler.network.analysis.source_costs import exported_cost
from shortlist.compiler.network.kernel.matrices import ByteRange
from shortlist.compiler.network.passes.choose_cached import group_columns
from shortlist.compiler.network.passes.drop_unused import drop_unused
from shortlist.compiler.network.passes.fold_masks import fold_masks
from shortlist.compiler.network.passes.fold_scales import fold_scales
from shortlist.compiler.network.passes.regroup_sums import regroup_sums
from shortlist.compiler.network.passes.split_products import split_products
from shortlist.compiler.network.passes.split_scopes import split_scopes
from shortlist.compiler.network.source.graphs import upstream
from shortlist.compiler.network.terms.term import Term

WITH_ALGEBRA = "split by scope, with algebra"
WORTHWHILE = 0.9
"""A plan must cost at most this share of the source graph, whose patterns onnxruntime fuses."""


@dataclass(frozen=True)
class NetworkPlan:
    title: str
    values: Sequence[ir.Value]
    """The source's values that terms stand for: results, and what `nodes` read."""
    terms: Sequence[Term]
    nodes: Sequence[ir.Node]
    """The source's nodes that run online as they are."""
    whole: bool = False
    """Whether nothing but inputs is cached."""
    grids: Mapping[Term, ByteRange] = field(default_factory=dict)
    """The layers that run in 8 bits."""
    cost: float = 0.0
    """The estimate for one candidate, in the units of `costs.py`."""


def plans(network: Network, rewrite_anyway: bool, algebra: bool = True) -> list[NetworkPlan]:
    cut = plain_cut(network)
    scoped = any(spec.scope != "candidate" for spec in network.schema.inputs)
    options = [_finished(network, cut, cut.terms)]
    if algebra and (scoped or rewrite_anyway or network.trace.single):
        terms = regroup_sums(fold_scales(drop_unused(fold_masks(cut.terms))))
        terms = drop_unused(split_scopes(regroup_sums(split_products(terms))))
        options.insert(0, _finished(network, replace(cut, title=WITH_ALGEBRA), terms))
        options.sort(key=lambda plan: plan.cost)
    whole = [] if network.trace.single else [_whole(network)]
    budget = WORTHWHILE * (whole[0].cost if whole else 0) * scoped
    better = [plan for plan in options if rewrite_anyway or plan.cost < budget]
    # A source that fails on one row, because it squeezes the batch axis away, needs the others.
    return [*better, *whole, *options[len(better) :]]


def _finished(network: Network, plan: NetworkPlan, terms: Sequence[Term]) -> NetworkPlan:
    cost = online_cost(terms) + exported_cost(network.trace, plan.nodes)
    return replace(plan, terms=group_columns(terms), cost=cost)


def _whole(network: Network) -> NetworkPlan:
    ports = {port.value for port in network.trace.ports}
    nodes, values = upstream(network.model, network.results, ports.__contains__)
    terms = [network.lifted.terms[value] for value in values]
    return _finished(
        network, NetworkPlan("the whole graph", values, terms, nodes, whole=True), terms
    )


def plain_cut(network: Network) -> NetworkPlan:
    terms = network.lifted.terms
    nodes, values = upstream(network.model, network.results, terms.__contains__)
    return NetworkPlan("cut by scope", values, [terms[value] for value in values], nodes)
