"""A model and a table, scored chunk by chunk on this machine's cores or on a cluster."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shortlist.batch.groups import require_ids
from shortlist.batch.scorer import RowScorer, mixes_rows
from shortlist.batch.wiring import Wiring, wire
from shortlist.errors import InputError, preview
from shortlist.files import Chunk, Table, Types
from shortlist.files.chunks import Part
from shortlist.files.convert import WHOLE
from shortlist.files.parallel import Mapper
from shortlist.inputs.frame import Array, Arrow
from shortlist.loading import load
from shortlist.runtime.model import Model
from shortlist.schema import Scope


@dataclass(frozen=True)
class Scoring:
    """How rows become requests."""

    group: str | None = None
    context: Mapping[str, str] = field(default_factory=dict)
    """Inputs with one value for all rows, written as in a CSV cell."""
    ignore: Sequence[str] = ()
    """Columns that the model does not get."""
    raw: bool = False
    allow_unknown: bool = False


@dataclass(frozen=True)
class Scored:
    """What one chunk gave."""

    values: Array
    """A column for each output."""
    groups: Arrow | None
    size: float


class Job:
    def __init__(self, model: Model, table: Table, scoring: Scoring, spare: Sequence[str] = ()):
        """`spare` names columns that are known not to be features."""
        self.table, self.outputs = table, model.schema.outputs
        self.group = group = scoring.group and table.require(scoring.group, "the groups")
        # Trees take any input as a column, which saves a call for each user and context.
        once: tuple[Scope, ...] = ("user", "context") if model.kind == "network" else ()
        spare = [*spare, group or ""]
        wiring = wire(model.schema, table, scoring.context, scoring.ignore, spare, once)
        self.types: Types = {**({group: None} if group else {}), **wiring.types}
        self.streams = not mixes_rows(model)
        """False if the whole table must be read before any of it can be scored."""
        if not self.streams and not group:
            raise InputError(
                "this model compares the candidates of a request with each other; "
                "name the column that tells one request from another with --group"
            )
        self._scoring = scoring
        self._scorer = RowScorer(model, wiring, scoring.raw, scoring.allow_unknown)
        if table.sources[0].separator and model.engine.describe().get("trainer") == "CatBoost":
            # The other libraries take "3.0" for the category 3.
            _note_float_categories(table, wiring)

    def score(self, chunk: Chunk) -> Scored:
        return _score(self._scorer, self.group, chunk)

    def scores(self) -> Iterator[Scored]:
        return self.table.map(self.score, self.types) if self.streams else self._by_whole_groups()

    def scores_on(self, mapper: Mapper, model: Path) -> Iterator[Scored]:
        """Other processes open the model and the table's parts for themselves."""
        if not self.streams:
            raise InputError("this model needs whole groups, so it cannot be spread with --ray")
        step = _Remote(model.absolute(), self._scorer.wiring, self._scoring, self.group, self.types)
        return (scored for results in mapper(step, self.table.parts()) for scored in results)

    def _by_whole_groups(self) -> Iterator[Scored]:
        chunks = list(self.table.map(lambda chunk: chunk, self.types))
        if not chunks:
            return
        groups = [_groups(chunk, self.group) for chunk in chunks]
        starts = np.cumsum([0, *(chunk.data.num_rows for chunk in chunks)])
        try:
            data = pa.concat_batches([chunk.data for chunk in chunks])
            values = self._scorer(data, pa.concat_arrays(groups))
        except InputError as error:
            at = int(np.searchsorted(starts, error.row or 0, "right")) - 1
            row = None if error.row is None else error.row - int(starts[at])
            raise chunks[at].locate(InputError(error.reason, row, error.column)) from None
        for at, chunk in enumerate(chunks):
            yield Scored(values[starts[at] : starts[at + 1]], groups[at], chunk.size)


def _note_float_categories(table: Table, wiring: Wiring) -> None:
    """Only the user knows which of the two spellings the model was trained on."""
    categories = {name: None for name in wiring.candidates if wiring.types[name] is None}
    if not categories or (first := next(table.loaders(categories), None)) is None:
        return
    data = first().data
    if odd := [n for n in categories if pc.match_substring_regex(data[n], WHOLE).true_count]:
        logging.getLogger(__name__).warning(
            f"{table.name}: {preview(odd)} has categories written "
            "like 3.0, which to CatBoost is not "
            "the category 3; if the model was trained on integers, save them as integers"
        )


def _groups(chunk: Chunk, group: str | None) -> Arrow | None:
    with chunk.located():
        return require_ids(chunk.data[group], group) if group else None


def _score(scorer: RowScorer, group: str | None, chunk: Chunk) -> Scored:
    groups = _groups(chunk, group)
    with chunk.located():
        return Scored(scorer(chunk.data), groups, chunk.size)


@dataclass(frozen=True)
class _Remote:
    model: Path
    wiring: Wiring
    scoring: Scoring
    group: str | None
    types: Types

    @cached_property
    def _scorer(self) -> RowScorer:
        scoring = self.scoring
        return RowScorer(load(self.model), self.wiring, scoring.raw, scoring.allow_unknown)

    def __call__(self, part: Part) -> list[Scored]:
        return [_score(self._scorer, self.group, read()) for read in part.loaders(self.types)]
