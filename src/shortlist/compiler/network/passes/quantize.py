"""Runs the large per-candidate layers in 8 bits, if the user's sample still ranks the same.

The scales are fixed at compile time. Scales taken from each batch would make a score depend on
the other candidates. A row with a value outside a layer's range is scored again in floats.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shortlist.compiler.network.analysis.network import Network
from shortlist.compiler.network.analysis.samples import Rows, read_column
from shortlist.compiler.network.emit.assemble import (
    PER_CANDIDATE,
    as_bundle,
    assemble,
    offline_graph,
)
from shortlist.compiler.network.kernel.matrices import ByteRange
from shortlist.compiler.network.kernel.region import kernel_regions
from shortlist.compiler.network.passes.choose_cached import choose_tables
from shortlist.compiler.network.plan import NetworkPlan
from shortlist.compiler.network.terms.term import Term, Varies
from shortlist.compiler.network.verify import SourceScores, as_batch, run
from shortlist.errors import InputError, ModelError
from shortlist.inputs.frame import Array, Frame
from shortlist.runtime.bundle import Bundle
from shortlist.runtime.network.engine import NetworkEngine
from shortlist.runtime.network.input_readers import InputReader
from shortlist.runtime.network.stage_runner import StageRunner

AGREEMENT = 0.98
"""The least share of pairs of sample rows that must keep their order, for each output."""
LEAST_ROWS, MOST_ROWS = 100, 2048
HEADROOM = 1.25
"""The range of a byte over the sample's, so that few ordinary rows are scored twice."""
LEAST_WEIGHTS, LEAST_SIDE = 4096, 32
"""A smaller layer gains less than converting its input costs."""


def quantize(
    network: Network, plan: NetworkPlan, reference: SourceScores, sample: Frame | None
) -> Bundle:
    rows = _read(network, sample)
    cached = {term for table in choose_tables(plan.terms) for term in table.terms}
    regions = kernel_regions(plan.terms, cached, PER_CANDIDATE)
    layers = [term for region in regions for term in region.terms if _is_large(term)]
    if not layers:
        raise ModelError(
            f"int8 would gain nothing: no layer of {LEAST_WEIGHTS} weights or more runs per "
            "candidate; compile without it"
        )
    plan = replace(plan, grids=dict(zip(layers, _calibrate(network, layers, rows), strict=True)))
    found = _scores(NetworkEngine(assemble(network, plan, {})), network, rows)
    expected = reference.scores(rows)
    kept = min(map(agreement, expected.T, found.T))
    if not kept >= AGREEMENT:
        raise ModelError(
            f"int8 keeps the order of {kept:.1%} of the sample's pairs, expected at least "
            f"{AGREEMENT:.0%}; compile without it"
        )
    note = (
        f"{len(layers)} layers; {kept:.2%} of the pairs of {len(found)} sample rows keep their "
        f"order, and scores move by up to {np.nanmax(np.abs(found - expected)):.1e}"
    )
    return assemble(network, plan, {"int8": note})


def _scores(engine: NetworkEngine, network: Network, rows: Rows) -> Array:
    """Each row as a request of its own, which is how a server runs the layers."""
    if not network.rowwise:
        return run(engine, rows)
    each = range(len(next(iter(rows.values()))))
    return np.vstack([run(engine, {k: v[at : at + 1] for k, v in rows.items()}) for at in each])


def agreement(expected: Array, found: Array) -> float:
    """Of the pairs that the source orders, the share that stay in that order."""
    above = expected[:, None] > expected
    if not above.any():
        raise InputError("all rows of the sample have the same score; give rows that differ")
    return float((above & (found[:, None] > found)).sum() / above.sum())


def _is_large(term: Term) -> bool:
    if term.op != "linear" or term.stage != Varies.CANDIDATE or term.dtype != np.float32:
        return False
    return term.data.size >= LEAST_WEIGHTS and min(term.data.shape) >= LEAST_SIDE


def _read(network: Network, sample: Frame | None) -> Rows:
    """Profile inputs that the sample lacks are drawn from the tables."""
    if sample is None or sample.rows < LEAST_ROWS:
        raise InputError(
            f"int8 needs a sample of at least {LEAST_ROWS} real rows to calibrate and check, "
            f"found {sample.rows if sample else 'none'}"
        )
    chosen = np.linspace(0, sample.rows - 1, min(sample.rows, MOST_ROWS)).astype(int)
    draws = dict(
        zip(("user", "item"), np.random.default_rng(0).random((2, len(chosen))), strict=True)
    )
    rows = {}
    for spec in network.schema.inputs:
        if (column := read_column(sample, spec)) is not None:
            checked = InputReader(spec, network.limits.get(spec.name)).read(
                as_batch({spec.name: column})
            )
            rows[spec.name] = checked[chosen]
        elif (column := network.profiles.get(spec.name)) is not None:
            rows[spec.name] = column[(draws[spec.scope] * len(column)).astype(int)]
        elif not spec.used:
            rows[spec.name] = np.zeros((len(chosen), *np.abs(spec.shape)), spec.dtype)
        else:
            raise InputError("is missing from the sample; add it as a column", column=spec.name)
    return rows


def _calibrate(network: Network, layers: Sequence[Term], rows: Rows) -> list[ByteRange]:
    outputs = {f"layer_{at}": layer.args for at, layer in enumerate(layers)}
    files: dict[str, bytes] = {}
    stage = offline_graph(network, outputs, "calibration", files)
    feeds = [InputReader(spec, network.limits.get(spec.name)) for spec in network.schema.inputs]
    runner = StageRunner(as_bundle(network, {}, files, {}), stage, feeds)
    batch = as_batch(rows)
    each = {feed.name: feed.read(batch) for feed in runner.feeds}
    found = runner.run(stage.outputs, batch.rows, each, {})
    return [_grid(x.reshape(-1, len(layer.data))) for x, layer in zip(found, layers, strict=True)]


def _grid(values: Array) -> ByteRange:
    """An input that is larger than most gets coarser steps, and its weights share that loss."""
    values = np.where(np.isfinite(values), values, 0).astype(np.float64)
    sizes = np.abs(values).max(axis=0)
    usual = np.median(sizes[sizes > 0]) if sizes.any() else 1
    coarseness = np.sqrt(np.maximum(sizes / usual, 1))
    low, high = (values / coarseness).min(initial=0), (values / coarseness).max(initial=0)
    scale = HEADROOM * (high - low) / 255 or 1.0
    return ByteRange(scale * coarseness, round(-HEADROOM * low / scale))
