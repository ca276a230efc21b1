"""Reads a file once, and explains an even sample of its rows and the two that are compared."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from shortlist.batch.scorer import RowScorer, Scoring
from shortlist.batch.wiring import Wiring, wire
from shortlist.errors import InputError
from shortlist.files import Chunk, Table
from shortlist.files.convert import as_text
from shortlist.inputs.binding import Names
from shortlist.inputs.frame import Array, Arrow
from shortlist.results import output_values
from shortlist.runtime.model import Model
from shortlist.schema import Input, Schema

SAMPLE_ROWS = 10_000
_SAMPLE_CELLS = 1 << 24


@dataclass(frozen=True)
class Comparison:
    scoring: Scoring
    rows: tuple[int, int] | None = None
    """The two to compare, counted from 1. By default the two best."""
    output: str | None = None


@dataclass(frozen=True)
class Study:
    """Its arrays have a row for each row of the file that was explained."""

    inputs: Sequence[Input]
    total: int
    """The rows in the file."""
    numbers: Array
    """Each one's row in the file, from 1."""
    ids: list[str] | None
    contributions: Array
    """A column for each input."""
    expected: float
    values: Sequence[Arrow | None]
    """Of each input, or None if it is stored by id."""
    sampled: Array
    """False for a row that is here only to be compared."""
    pair: Sequence[int]
    """The better and the worse of the compared rows. A file of one row has only that."""

    @property
    def scores(self) -> Array:
        scores: Array = self.contributions.sum(axis=1) + self.expected
        return scores


def study(model: Model, table: Table, question: Comparison) -> Study:
    schema, scoring = model.schema, replace(question.scoring, raw=True)
    outputs = np.arange(len(schema.outputs))[None]
    output = int(
        output_values(outputs if outputs.size > 1 else outputs[0], schema.outputs, question.output)[
            0
        ]
    )
    wiring = wire(schema, table, scoring.context, scoring.ignore, once=())
    scorer, explainer = (
        RowScorer(model, wiring, replace(scoring, explain=on)) for on in (False, True)
    )

    def scored(chunk: Chunk) -> tuple[Arrow, Array]:
        with chunk.located():
            return chunk.data, scorer(chunk.data).values[:, output]

    size = min(SAMPLE_ROWS, max(100, _SAMPLE_CELLS // (len(schema.inputs) * outputs.size)))
    kept = _Kept(size, question.rows)
    for data, scores in table.map(scored, wiring.types):
        if kept.data is None and len(scores):
            explainer(data[:1])  # A model that cannot be explained says so before the long read.
        kept.add(data, scores)
    pair = kept.pair(table.name)
    found = np.column_stack(explainer(kept.data).reasons).reshape(
        len(kept.numbers), outputs.size, -1
    )
    return Study(
        schema.inputs,
        kept.total,
        kept.numbers,
        None if wiring.item is None else as_text(kept.data[wiring.item]).to_pylist(),
        found[:, output, :-1],
        float(found[0, output, -1]),
        _values(schema, wiring, kept.data),
        kept.sampled(),
        pair,
    )


class _Kept:
    """The rows with the lowest of random lots, which are an even sample, and those to compare."""

    def __init__(self, size: int, wanted: tuple[int, int] | None) -> None:
        self._size, self._wanted, self._rng = size, wanted, np.random.default_rng(0)
        self.total = 0
        self.data: Arrow = None
        self.numbers, self._scores, self._lots = np.empty(0, np.int64), np.empty(0), np.empty(0)

    def add(self, data: Arrow, scores: Array) -> None:
        if not len(scores):
            return
        numbers = self.total + 1 + np.arange(len(scores))
        self.total += len(scores)
        self.numbers, self._scores = (
            np.append(self.numbers, numbers),
            np.append(self._scores, scores),
        )
        self._lots = np.append(self._lots, self._rng.random(len(scores)))
        keep = self.sampled()
        keep[self._compared()] = True
        rows = np.flatnonzero(keep & ~np.isnan(self._scores))
        self.numbers, self._scores, self._lots = (
            self.numbers[rows],
            self._scores[rows],
            self._lots[rows],
        )
        self.data = (data if self.data is None else pa.concat_batches([self.data, data])).take(rows)

    def sampled(self) -> Array:
        chosen = np.zeros(len(self._lots), bool)
        chosen[np.argsort(self._lots)[: self._size]] = True
        return chosen

    def pair(self, file: str) -> list[int]:
        if not len(self.numbers):
            raise InputError(f"{file}: expected at least one row that can be scored, found none")
        for number in self._wanted or ():
            if number not in self.numbers:
                why = f"has {self.total:,} rows" if number > self.total else "gives it no score"
                raise InputError(f"--rows names row {number:,}, but {file} {why}")
        return sorted(self._compared().tolist(), key=lambda row: -self._scores[row])

    def _compared(self) -> Array:
        if self._wanted is None:
            return np.argsort(-self._scores, kind="stable")[:2]
        return np.flatnonzero(np.isin(self.numbers, self._wanted))


def _values(schema: Schema, wiring: Wiring, data: Arrow) -> list[Arrow | None]:
    inputs = [spec for spec in schema.inputs if spec.name not in wiring.constants]
    if wiring.positional:
        columns = {
            spec.name: data[name] for spec, name in zip(inputs, wiring.candidates, strict=True)
        }
    else:
        places = Names(data.schema.names, [spec.name for spec in schema.inputs]).positions(inputs)
        columns = {name: data.column(position) for name, position in places.items()}
    columns |= {
        name: pa.repeat(value[0], data.num_rows) for name, value in wiring.constants.items()
    }
    return [columns.get(spec.name) for spec in schema.inputs]
