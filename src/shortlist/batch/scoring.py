"""Writes a table again with its scores, by the cheapest way that leaves its columns unchanged.

A delimited file that keeps its separator and its columns has its lines copied. Anything else is
decoded and encoded, in the same pass as the scoring if it can be.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from shortlist.batch.job import Job, Scored
from shortlist.batch.ranking import with_ranks
from shortlist.errors import InputError, preview, repeated
from shortlist.files import Chunk, Table, TableWriter, Types, write_table
from shortlist.files.output import output_format
from shortlist.files.parallel import thread_map
from shortlist.files.writers import DelimitedWriter
from shortlist.inputs.frame import Arrow
from shortlist.progress import progress
from shortlist.results import output_values


@dataclass(frozen=True)
class Output:
    path: Path
    keep: Sequence[str] | None = None
    """The input's columns to pass through. By default all, except a LibSVM file's features."""
    drop: Sequence[str] = ()
    name: str = "score"
    top_k: int | None = None
    by: str | None = None
    """The output to rank by, if the model has several."""
    verbatim: bool = False
    protected: Sequence[Path] = ()
    """Files besides the table's that must not be written over."""


def write_scores(job: Job, output: Output, scores: Iterator[Scored] | None = None) -> None:
    """Rows are ranked if the job has groups.

    `scores` stands in for the job's own, if they are computed elsewhere.
    """
    with progress("Scoring", job.table.size) as advance:
        _Run(job, output, advance).write(scores)


class _Run:
    def __init__(self, job: Job, output: Output, advance: Callable[[float], None]) -> None:
        self._job, self._table, self._output, self._advance = job, job.table, output, advance
        self._format = output_format(output.path)
        self._kept = _kept(job.table, output)
        self._added = _added_schema(job, output, self._kept)
        self._by = output_index(job.outputs, output.by) if job.group else 0
        self._inputs = [*job.table.files, *output.protected]

    def write(self, scores: Iterator[Scored] | None) -> None:
        job, table, output = self._job, self._table, self._output
        delimited = all(source.separator for source in table.sources)
        # Text that the model reads as numbers is written as numbers, if the format has any.
        typed = delimited and self._format in ("parquet", "jsonl")
        types = {name: job.types.get(name) if typed else None for name in self._kept}
        with write_table(output.path, self._schema(types), self._inputs, output.verbatim) as writer:
            lines = isinstance(writer, DelimitedWriter) and self._copies_lines(writer.separator)
            if lines:
                types = {name: None for name in self._kept if job.types.get(name) is None}
            agree = all(job.types.get(name, kind) is kind for name, kind in types.items())
            encode = _Encoder(writer, list(types), lines, output.top_k)
            if agree and scores is None and job.streams and not job.group:
                self._in_one_pass(writer, encode, {**types, **job.types})
                return
            with self._columns(scores) as added:
                pairs = zip(added, table.loaders(types), strict=True)
                for encoded in thread_map(lambda pair: encode(pair[1](), pair[0]), pairs):
                    writer.append(encoded)

    def _in_one_pass(self, writer: TableWriter, encode: "_Encoder", types: Types) -> None:
        def work(chunk: Chunk) -> tuple[Scored, Any]:
            scored = self._job.score(chunk)
            return scored, encode(chunk, self._batch(scored))

        for scored, encoded in self._table.map(work, types):
            writer.append(encoded)
            self._counted(scored)

    def _copies_lines(self, separator: str) -> bool:
        alike = all(s.separator == separator and s.quotes for s in self._table.sources)
        return alike and self._table.uniform and self._kept == list(self._table.names)

    def _schema(self, types: Types) -> Arrow:
        # Other programs' notes list the columns, and would hide the new ones.
        notes = {k: v for k, v in (self._table.schema.metadata or {}).items() if k == b"pandas"}
        return pa.schema([*self._table.schema_for(types), *self._added], notes or None)

    def _columns(self, scores: Iterator[Scored] | None) -> "closing[Any]":
        """The added columns, as a RecordBatch for each chunk."""
        chunks = map(self._counted, self._job.scores() if scores is None else scores)
        ranked = with_ranks(chunks, self._by) if self._job.group else chunks
        return closing(self._batch(chunk) for chunk in ranked)

    def _counted(self, scored: Scored) -> Scored:
        self._advance(scored.size)
        return scored

    def _batch(self, scored: Scored) -> Arrow:
        ranks = [] if scored.places is None else [scored.places]
        columns = [
            pa.array(c, from_pandas=True) for c in (*scored.values.T, *ranks, *scored.reasons)
        ]
        return pa.RecordBatch.from_arrays(columns, schema=self._added)


@dataclass(frozen=True)
class _Encoder:
    writer: Any
    names: list[str]
    lines: bool
    top_k: int | None

    def __call__(self, chunk: Chunk, added: Arrow) -> Any:
        data, records = chunk.data.select(self.names), chunk.records
        if self.top_k is not None:
            rows = np.flatnonzero(added["rank"].to_numpy(zero_copy_only=False) <= self.top_k)
            data, added = data.take(rows), added.take(rows)
            records = records.take(rows) if self.lines and records is not None else None
        if self.lines:
            return self.writer.extend(records, data.columns, added)
        names = [*self.names, *added.schema.names]
        return self.writer.encode(pa.RecordBatch.from_arrays(data.columns + added.columns, names))


def output_index(outputs: tuple[str, ...], name: str | None) -> int:
    positions = np.arange(len(outputs))
    try:
        return int(output_values(positions[None] if outputs[1:] else positions, outputs, name)[0])
    except InputError as error:
        raise InputError(f"{error}; name it with --by") from None


def _kept(table: Table, output: Output) -> list[str]:
    dropped = {table.require(name, "--drop") for name in output.drop}
    if output.keep is None and table.sources[0].format == "libsvm":
        dropped.update(table.layout.features or ())
    names = (
        table.names if output.keep is None else [table.require(n, "--keep") for n in output.keep]
    )
    return [name for name in dict.fromkeys(names) if name not in dropped]


def _added_schema(job: Job, output: Output, kept: Sequence[str]) -> Arrow:
    several = [f"{output.name}_{name}" for name in job.outputs]
    fields = [(name, pa.float64()) for name in (several if several[1:] else [output.name])]
    fields += [("rank", pa.int64())] * bool(job.group)
    schema = pa.schema([*fields, *job.reasons])
    if output.top_k is not None and not job.group:
        raise InputError("--top-k keeps the best rows of each group; name its column with --group")
    if taken := repeated([*kept, *schema.names]):
        raise InputError(
            f"{job.table.name} has a column {preview(taken)} already; "
            "leave it out with --drop, or call the new score something else with --name"
        )
    return schema
