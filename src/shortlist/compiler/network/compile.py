"""From a network to a verified bundle.

read_source    one tidy ONNX graph, against which every result is checked
unpack_ranges  named inputs instead of a packed one
analyse        traces it, and lifts what keeps rows apart to terms for one row
plans          the algebra: the passes of `passes/`, in the order that `plan.py` gives
assemble       chooses what to cache, and writes the graphs and the kernel's program
quantize       int8, if asked for
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from shortlist.compiler.network.analysis.network import Network, analyse
from shortlist.compiler.network.emit.assemble import assemble
from shortlist.compiler.network.passes.quantize import quantize
from shortlist.compiler.network.plan import NetworkPlan, plans
from shortlist.compiler.network.source.column_ranges import Ranges, unpack_ranges
from shortlist.compiler.network.source.reading import SourceGraph, read_source, working_copy
from shortlist.compiler.network.verify import TOLERANCE, SourceScores
from shortlist.compiler.profiles.roles import Roles
from shortlist.errors import InputError, ModelError, ShortlistError
from shortlist.inputs.frame import Frame
from shortlist.runtime.bundle import Bundle
from shortlist.runtime.network.sessions import summary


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
    try:
        found = _first_right(given, roles, scattered, int8, True, {})
    except ModelError as error:
        # onnx's converter changes what some old operators compute, for one.
        notes = {"Rejected: an upgraded and simplified graph": str(error)}
        found = _first_right(given, roles, scattered, int8, False, notes)
    network, plan, reference, bundle = found
    return quantize(network, plan, reference, sample) if int8 else bundle


def _first_right(
    given: SourceGraph,
    roles: Roles,
    scattered: str | None,
    int8: bool,
    edit: bool,
    notes: dict[str, str],
) -> tuple[Network, NetworkPlan, SourceScores, Bundle]:
    """Without `edit`, the graph keeps its opset and its loops."""
    with _explained():
        network = analyse(working_copy(given.model, edit), roles, given.classes, edit)
        reference = SourceScores(given.model, network)
        network = replace(network, mixes_rows=reference.mixes_rows(), scattered=scattered)
        options = plans(network, rewrite_anyway=int8, algebra=edit)
    for plan in options:
        try:
            with _explained():
                error = reference.error(bundle := assemble(network, plan, notes))
            if error <= TOLERANCE:
                return network, plan, reference, bundle
            problem = f"its scores differ from the source's by {error:.1e}"
        except ShortlistError as refusal:
            problem = str(refusal)
        notes[f"Rejected: {plan.title}"] = problem
    raise ModelError(
        f"the compiled network is wrong: {problem}; export it in evaluation mode, with no "
        "random operator and a dynamic batch size"
    )


@contextmanager
def _explained() -> Iterator[None]:
    """A graph that trips a pass or a library is tried in a simpler way, or else refused."""
    try:
        yield
    except ShortlistError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {summary(error)}"
        raise ModelError(f"cannot compile the network: {cause}; please report this") from error
