"""Says what was cached, what that saves, and why anything stayed online."""

from collections.abc import Iterable, Sequence

import numpy as np

from shortlist.compiler.network.analysis.costs import (
    BYTE,
    CANDIDATES,
    INT8,
    REQUEST,
    is_stored,
    multiply_adds,
    work,
)
from shortlist.compiler.network.analysis.network import Network, obstacles
from shortlist.compiler.network.analysis.source_costs import exported_multiply_adds, node_cost
from shortlist.compiler.network.passes.choose_cached import CachedTensor
from shortlist.compiler.network.plan import NetworkPlan, plain_cut
from shortlist.compiler.network.terms.term import STORED, Term, ordered
from shortlist.errors import preview
from shortlist.runtime.network.settings import Stage

_KINDS = {
    "input": "input",
    "view": "columns",
    "lookup": "embeddings",
    "linear": "linear part",
    "maximum": "maximum",
    "product": "matrix product",
}
MOST = 8


def describe(
    network: Network, plan: NetworkPlan, tables: Sequence[CachedTensor], stage: Stage
) -> dict[str, str]:
    facts = {"Plan": plan.title}
    if network.trace.single:
        facts["Batch size"] = "fixed at 1 in the source, and made dynamic"
    for scope in STORED:
        if held := [table for table in tables if table.scope == scope]:
            facts[f"Bytes per {scope}"] = f"{sum(table.bytes for table in held):,}"
            facts[f"Cached per {scope}"] = _listed(_name(t) for table in held for t in table.terms)
    cached = {term for table in tables for term in table.terms}
    online = [term for term in ordered(plan.terms, cached.__contains__) if term not in cached]
    exported = sum(exported_multiply_adds(network.trace, node) for node in plan.nodes)
    before = exported + sum(map(multiply_adds, ordered(plain_cut(network).terms)))
    after = exported + sum(multiply_adds(term) for term in online if not term.shared)
    if plan.whole:
        facts["Work saved"] = "none"
    else:
        once = sum(multiply_adds(term) for term in online if term.shared)
        facts["Work saved"] = (
            f"{before - after:,} of {before:,} multiply-adds per candidate "
            f"({1 - after / max(before, 1):.0%}); {after:,} remain, and {once:,} per request"
        )
    facts["Expected speed-up"] = _speed_up(network, plan, online)
    if stage.kernels:
        steps = " and then ".join(str(len(kernel.floats.steps)) for kernel in stage.kernels)
        facts["Kernel"] = f"{steps} steps for each block of candidates"
    facts["Stays online"] = _listed(_reasons(network, plan, online))
    return facts


def _speed_up(network: Network, plan: NetworkPlan, online: Sequence[Term]) -> str:
    """The peer gathers its item inputs too, so those count on both sides."""
    inputs = network.schema.scoped("item")
    fetched = BYTE * sum(abs(spec.width) * np.dtype(spec.dtype).itemsize for spec in inputs)
    saved = sum(map(work, plan.grids)) * (1 - INT8)
    ratio = (network.source_cost + fetched + REQUEST) / (plan.cost - saved + REQUEST)
    if plan.whole and ratio < 1.2:
        return "none"
    costs = {_kind(t) + f" of {t.size} values": work(t) for t in online if not t.shared}
    costs |= {
        f"{node.op_type} {node.name!r}": node_cost(network.trace, node) for node in plan.nodes
    }
    found = f"about {float(f'{ratio:.2g}'):g}x the source graph, at {CANDIDATES} candidates"
    return found + (f"; the dearest step is {max(costs, key=costs.__getitem__)}" if costs else "")


def _reasons(network: Network, plan: NetworkPlan, online: Sequence[Term]) -> Iterable[str]:
    yield from (
        f"{why}, so it and all that follows run as exported" for why in obstacles(network.lifted)
    )
    if plan.whole and all(spec.scope == "candidate" for spec in network.schema.inputs):
        yield "everything, because no input is a user, item or context input"
    elif plan.whole:
        yield "everything, because no rewrite both saves a tenth of the work and keeps the scores"
    heavy = sorted((term for term in online if not term.shared), key=multiply_adds, reverse=True)
    for term in heavy[:3]:
        if multiply_adds(term):
            scopes = " and ".join(str(scope.name).lower() for scope in term.varies)
            why = (
                "is cheaper to compute than to fetch"
                if is_stored(term)
                else f"depends on {scopes} inputs"
            )
            yield f"{_kind(term)} of {term.size} values {why}"


def _name(term: Term) -> str:
    inputs = (part.detail.name for part in ordered([term]) if part.op == "input")
    return f"{_kind(term)} of {term.size} {term.dtype} from {preview(inputs, 3)}"


def _kind(term: Term) -> str:
    if term.op == "call":
        return str(term.detail.nodes[-1].op_type)
    return _KINDS.get(term.op, "sum" if term.operator == "Add" else term.operator)


def _listed(items: Iterable[str]) -> str:
    found = list(dict.fromkeys(items))
    more = [f"and {len(found) - MOST} more"] * (len(found) > MOST)
    return "; ".join(found[:MOST] + more) or "nothing"
