"""Lifts a graph whose inputs may have any length.

Terms have fixed shapes. So the nodes between such an input and the first values whose shapes are
fixed again become one call, which is still computed in the widest scope that it allows.
"""

import onnx_ir as ir

from shortlist.compiler.network.analysis.trace import Trace
from shortlist.compiler.network.source.graphs import upstream
from shortlist.compiler.network.terms.lift import (
    Lifted,
    Lifter,
    OpaqueCall,
    call_term,
    input_term,
    weights_of,
)


def lift_any_length(model: ir.Model, trace: Trace, at_one_length: Lifted) -> Lifted:
    """`at_one_length` is the proof of which nodes keep rows apart."""
    lifted = Lifted(known=weights_of(model), reasons=at_one_length.reasons)
    ragged = {port.value: input_term(port, ()) for port in trace.ports if -1 in port.spec.shape}
    inputs = (port.value for port in trace.ports if port.value not in ragged)
    lifted.terms.update({value: at_one_length.terms[value] for value in inputs})
    lifter = Lifter(trace, lifted)
    for node in model.graph:
        lifter.visit(node)
        for value in node.outputs:
            layout = trace.layout(value) if value in at_one_length.terms else None
            if value in lifted.terms or layout is None or layout.axis is None:
                continue
            if trace.follows_length(value):
                continue
            given = lifted.terms | ragged
            nodes, edge = upstream(model, [value], given.__contains__)
            layouts = [(part, found) for part in edge if (found := trace.layout(part)) is not None]
            if all(found.axis is not None for _, found in layouts):
                call = OpaqueCall.of(trace, nodes, layouts, value, layout)
                dtype = at_one_length.terms[value].dtype
                lifted.terms[value] = call_term(call, [given[part] for part in edge], dtype)
    lifted.terms.update(ragged)
    return lifted
