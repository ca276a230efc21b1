"""From a network to a verified bundle.

read_source    one tidy ONNX graph
unpack_ranges  named inputs instead of a packed one
analyse        traces it, and lifts what keeps rows apart to terms for one row
plans          the algebra: fold_scales, regroup_sums, split_products
assemble       chooses what to cache, and writes the offline and online graphs
quantize       int8, if asked for
"""

from dataclasses import replace

import onnx_ir as ir

from shortlist.compiler.network.analysis.network import analyse
from shortlist.compiler.network.emit.assemble import assemble
from shortlist.compiler.network.passes.quantize import quantize
from shortlist.compiler.network.plan import plans
from shortlist.compiler.network.source.column_ranges import Ranges, unpack_ranges
from shortlist.compiler.network.source.graphs import OLDEST_OPSET, opset
from shortlist.compiler.network.source.reading import SourceGraph, read_source, working_copy
from shortlist.compiler.network.verify import TOLERANCE, Reference
from shortlist.compiler.profiles.roles import Roles
from shortlist.errors import InputError, ModelError, ShortlistError
from shortlist.inputs.frame import Frame
from shortlist.runtime.bundle import Bundle


def compile_network(
    source: object,
    roles: Roles,
    *,
    example_inputs: object = None,
    ranges: Ranges | None = None,
    int8: bool = False,
    sample: Frame | None = None,
) -> Bundle:
    """The first plan that gives the source's scores wins. The source graph itself is among them."""
    if sample is not None and not int8:
        raise InputError("a sample is only used to calibrate int8; ask for int8, or leave it out")
    given = read_source(source, example_inputs)
    scattered = unpack_ranges(given.model, ranges) if ranges else None
    notes: dict[str, str] = {}
    # onnx's converter changes what some old operators compute, so the graph as given comes next.
    if opset(given.model) < OLDEST_OPSET:
        try:
            return _compile(
                given, working_copy(given.model, True), roles, scattered, int8, sample, {}
            )
        except ModelError as error:
            notes[f"Rejected: an upgrade to opset {OLDEST_OPSET}"] = str(error)
    return _compile(given, working_copy(given.model, False), roles, scattered, int8, sample, notes)


def _compile(
    given: SourceGraph,
    model: ir.Model,
    roles: Roles,
    scattered: str | None,
    int8: bool,
    sample: Frame | None,
    notes: dict[str, str],
) -> Bundle:
    network = analyse(model, roles, given.classes)
    reference = Reference(given.model, network)
    network = replace(network, mixes_rows=reference.mixes_rows(), scattered=scattered)
    for plan in plans(network, rewrite_anyway=int8):
        bundle = assemble(network, plan, notes)
        try:
            error = reference.error(bundle)
            problem = f"its scores differ from the source's by {error:.1e}"
        except ShortlistError as refusal:
            error, problem = float("inf"), str(refusal)
        if error <= TOLERANCE:
            return quantize(network, plan, reference, sample) if int8 else bundle
        notes[f"Rejected: {plan.title}"] = problem
    raise ModelError(
        f"the compiled network is wrong: {problem}; export it in evaluation mode, with no "
        "random operator and a dynamic batch size"
    )
