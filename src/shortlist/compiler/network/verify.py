"""Checks a bundle against the whole source graph in onnxruntime."""

import contextlib
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from shortlist.compiler.network.analysis.network import Network
from shortlist.compiler.network.analysis.samples import Rows, drawn, filled, source_feed
from shortlist.compiler.network.source.embedding_tables import tables_of
from shortlist.compiler.network.source.inputs import RE_EXPORT
from shortlist.compiler.network.terms.lift import COUNTS, MIXES
from shortlist.errors import ModelError
from shortlist.inputs.binding import Binding
from shortlist.inputs.frame import EMPTY, Array, Frame
from shortlist.runtime.bundle import Bundle
from shortlist.runtime.engine import Batch
from shortlist.runtime.network.engine import NetworkEngine
from shortlist.runtime.network.input_readers import uniform
from shortlist.runtime.network.sessions import FAILURES, open_session, summary

TOLERANCE = 1e-5
"""Absolute up to a score of 1, and relative above."""
ROWS = 96


class SourceScores:
    """The source's scores for some requests: whole, in subsets, and alone."""

    def __init__(self, source: ir.Model, network: Network) -> None:
        """`source` is the graph as given, and `network` what was learnt from an edited copy."""
        self._network, ports = network, network.trace.ports
        self._session = open_session(ir.to_proto(source).SerializeToString(), optimize=False)
        self._outputs = [str(value.name) for value in source.graph.outputs]
        self._tables = tables_of(source)
        self._cases = self._first_that_runs(
            drawn(ports, network.limits, network.profiles, ROWS),
            # Some input may take only certain values, without the graph showing which.
            filled(ports, ROWS, network.trace.filler),
        )

    def scores(self, rows: Rows) -> Array:
        count, trace = len(next(iter(rows.values()))), self._network.trace
        if count > 1 and not all(port.batched for port in trace.ports) and self._differ(rows):
            return np.vstack([self.scores(_take(rows, [row])) for row in range(count)])
        outputs = self._session(self._outputs, source_feed(trace.ports, rows) | self._tables)
        return np.hstack([values.reshape(count, -1) for values in outputs]).astype(np.float64)

    def error(self, bundle: Bundle) -> float:
        engine, takes_any = NetworkEngine(bundle), bundle.settings["mixed"] is not None
        return max(
            _difference(run(engine, rows), expected)
            for rows, expected in self._cases
            if takes_any or not self._varies_shared(rows)
        )

    def mixes_rows(self) -> bool:
        """For a graph that is not proved to keep rows apart: whether it is seen not to."""
        if self._network.rowwise:
            return False
        rows, together = self._cases[0]
        apart = np.vstack([self.scores(_take(rows, list(range(at, ROWS, 3)))) for at in range(3)])
        order = np.argsort(np.arange(ROWS) % 3, kind="stable")
        found = not {MIXES, COUNTS}.isdisjoint(self._network.lifted.reasons.values())
        return found or _difference(apart, together[order]) > TOLERANCE

    def _first_that_runs(self, *samples: Rows) -> list[tuple[Rows, Array]]:
        for sample in samples:
            try:
                return self._scored(sample)
            except FAILURES as error:
                failure = summary(error)
        raise ModelError(f"the network fails on a batch of {ROWS} rows: {failure}; {RE_EXPORT}")

    def _scored(self, sample: Rows) -> list[tuple[Rows, Array]]:
        cases = [(rows, self.scores(rows)) for rows in self._requests(sample)]
        alone = _take(sample, [1])
        if self._network.rowwise:
            # Some sources squeeze a batch of one away, and fail.
            return [*cases, (alone, self.scores(_take(alone, [0, 0]))[:1])]
        with contextlib.suppress(*FAILURES):
            cases.append((alone, self.scores(alone)))
        return cases

    def _requests(self, sample: Rows) -> Iterator[Rows]:
        shared = [spec.name for spec in self._network.schema.scoped("user", "context")]
        for user, chosen in enumerate([range(ROWS), range(ROWS - 1, 0, -7), [5, 5, 2]]):
            rows = _take(sample, list(chosen))
            yield rows | {name: sample[name][[user] * len(chosen)] for name in shared}
        if shared and (self._network.rowwise or all(p.batched for p in self._network.trace.ports)):
            yield _take(sample, list(range(ROWS // 4)))

    def _differ(self, rows: Rows) -> bool:
        """Whether the source needs a call for each row."""
        once = (rows[port.spec.name] for port in self._network.trace.ports if not port.batched)
        return self._network.trace.single or not all(map(uniform, once))

    def _varies_shared(self, rows: Rows) -> bool:
        shared = self._network.schema.scoped("user", "context")
        return not all(uniform(rows[spec.name]) for spec in shared)


def as_batch(rows: Rows) -> Batch:
    count = len(next(iter(rows.values())))
    frame = Frame(count, None, tuple(rows), dict(enumerate(rows.values())))
    binding = Binding({name: at for at, name in enumerate(rows)}, {}, frozenset())
    return Batch(count, binding, frame, EMPTY)


def run(engine: NetworkEngine, rows: Rows) -> Array:
    batch = as_batch(rows)
    return engine.run(batch).reshape(batch.rows, -1)


def _take(rows: Rows, chosen: list[int]) -> Rows:
    return {name: values[chosen] for name, values in rows.items()}


def _difference(found: Array, expected: Array) -> float:
    """The largest, which is infinite where only one side has a number."""
    with np.errstate(invalid="ignore"):
        errors = np.abs(found - expected) / np.maximum(1, np.abs(expected))
    same = (found == expected) | (np.isnan(found) & np.isnan(expected))
    return float(np.nan_to_num(errors[~same], nan=np.inf).max(initial=0))
