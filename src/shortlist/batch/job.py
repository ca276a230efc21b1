"""A model or a pipeline and a table, scored chunk by chunk on this machine or on a cluster."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from shortlist.batch.groups import require_ids
from shortlist.batch.scorer import FileScorer, RowScorer, Scored, Scoring, mixes_rows
from shortlist.batch.wiring import Wiring, wire
from shortlist.errors import InputError
from shortlist.files import Chunk, Table, Types
from shortlist.files.chunks import Part
from shortlist.files.parallel import Mapper
from shortlist.inputs.frame import Arrow
from shortlist.runtime.model import Model
from shortlist.schema import Scope

__all__ = ["Job", "Scored", "Scoring"]


class Job:
    def __init__(
        self, model: FileScorer, table: Table, scoring: Scoring, spare: Sequence[str] = ()
    ) -> None:
        """`spare` names columns that are known not to be features."""
        self.table, self.outputs = table, model.schema.outputs
        self.group = group = scoring.group and table.require(scoring.group, "the groups")
        # Trees take any input as a column, which saves a call for each user and context.
        trees = isinstance(model, Model) and model.kind == "trees"
        once: tuple[Scope, ...] = () if trees else ("user", "context")
        spare = [*spare, group or ""]
        wiring = wire(model.schema, table, scoring.context, scoring.ignore, spare, once)
        self.types: Types = {**({group: None} if group else {}), **wiring.types}
        # A pipeline ranks each group itself.
        self.streams = not mixes_rows(model) and (isinstance(model, Model) or not group)
        """False if the whole table must be read before any of it can be scored."""
        if not self.streams and not group:
            raise InputError(
                f"this {'model' if isinstance(model, Model) else 'pipeline'} compares the "
                "candidates of a request with each other; name the column that tells one request "
                "from another with --group"
            )
        self._scorer = RowScorer(model, wiring, scoring)
        self.reasons = self._scorer.reasons

    def score(self, chunk: Chunk) -> Scored:
        return _score(self._scorer, self.group, chunk)

    def scores(self) -> Iterator[Scored]:
        return self.table.map(self.score, self.types) if self.streams else self._by_whole_groups()

    def scores_on(self, mapper: Mapper, load: Callable[[], FileScorer]) -> Iterator[Scored]:
        """Other processes `load` the model and open the table's parts for themselves."""
        if not self.streams:
            raise InputError("whole groups are scored together here, which --ray cannot do")
        step = _Remote(load, self._scorer.wiring, self._scorer.scoring, self.group, self.types)
        return (scored for results in mapper(step, self.table.parts()) for scored in results)

    def _by_whole_groups(self) -> Iterator[Scored]:
        chunks = list(self.table.map(lambda chunk: chunk, self.types))
        if not chunks:
            return
        groups = [_groups(chunk, self.group) for chunk in chunks]
        starts = np.cumsum([0, *(chunk.data.num_rows for chunk in chunks)])
        try:
            data = pa.concat_batches([chunk.data for chunk in chunks])
            scored = self._scorer(data, pa.concat_arrays(groups))
        except InputError as error:
            at = int(np.searchsorted(starts, error.row or 0, "right")) - 1
            row = None if error.row is None else error.row - int(starts[at])
            raise chunks[at].locate(error.at_row(row)) from None
        for at, chunk in enumerate(chunks):
            yield replace(scored[starts[at] : starts[at + 1]], groups=groups[at], size=chunk.size)


def _groups(chunk: Chunk, group: str | None) -> Arrow | None:
    with chunk.located():
        return require_ids(chunk.data[group], group) if group else None


def _score(scorer: RowScorer, group: str | None, chunk: Chunk) -> Scored:
    groups = _groups(chunk, group)
    with chunk.located():
        return replace(scorer(chunk.data), groups=groups, size=chunk.size)


@dataclass(frozen=True)
class _Remote:
    """The step that a cluster's workers run. Each opens the model once."""

    load: Callable[[], FileScorer]
    wiring: Wiring
    scoring: Scoring
    group: str | None
    types: Types

    @cached_property
    def _scorer(self) -> RowScorer:
        return RowScorer(self.load(), self.wiring, self.scoring)

    def __call__(self, part: Part) -> list[Scored]:
        return [_score(self._scorer, self.group, read()) for read in part.loaders(self.types)]
