"""Graded query-document pairs, from any file that Shortlist reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from shortlist.batch.evaluation import read_truth
from shortlist.batch.metrics import Ranked, mean
from shortlist.errors import InputError, preview
from shortlist.files import NUMBER, Options, Table, open_table
from shortlist.files.formats.libsvm import indices_in
from shortlist.files.lines import blocks
from shortlist.inputs.frame import Array
from shortlist.schema import Input, Schema, fold

LABELS = ("label", "relevance", "grade", "target", "rel")
GROUPS = ("qid", "query_id", "group_id", "group", "query")
IDS = ("id", "doc_id", "docid", "document_id", "item_id")
ROW_NUMBERS = ("", "Unnamed: 0", "__index_level_0__")
"""As pandas saves its index. In a file sorted by grade, it would give the grades away."""
MOST_FEATURES = 100_000


@dataclass(frozen=True)
class Judgements:
    """The rows of a query are adjacent, and the queries are in the order of their ids."""

    names: tuple[str, ...]
    features: Array
    grades: Array
    queries: Array

    def take(self, rows: Array) -> "Judgements":
        return Judgements(self.names, self.features[rows], self.grades[rows], self.queries[rows])

    def split(self, share: float) -> tuple["Judgements", "Judgements"]:
        """Whole queries are held out, and the same ones for every seed, so that runs compare."""
        queries = np.random.default_rng(0).permutation(np.unique(self.queries))
        held = np.isin(self.queries, queries[: max(1, round(share * len(queries)))])
        return self.take(~held), self.take(held)

    def context(self) -> list[str]:
        """The features that never differ within a query. Missing counts as a value."""
        above, below = self.features[:-1], self.features[1:]
        same = (above == below) | (np.isnan(above) & np.isnan(below))
        constant = same[np.diff(self.queries) == 0].all(axis=0)
        return [name for name, shared in zip(self.names, constant, strict=True) if shared]

    def ndcg(self, scores: Array) -> float:
        return mean(Ranked(self.grades, scores, self.queries).ndcg(10))

    def require_order(self, part: str) -> None:
        if not np.diff(self.grades)[np.diff(self.queries) == 0].any():
            raise InputError(
                f"no {part} query has documents of different grades; "
                "give more queries, or check --label and --group"
            )


def open_tables(paths: Sequence[Path], options: Options) -> list[Table]:
    """LETOR files do not say how many features they have, so their indices are read first."""
    options = replace(options, expect=(*options.expect, *LABELS, *GROUPS))
    probe = replace(options, model=Schema((Input("f0"),)), index_base=0)
    tables = [open_table(path, probe) for path in paths]
    if tables[0].sources[0].format != "libsvm":
        return tables
    base, highest = 1, 1
    for file in (file for table in tables for file in table.files):
        for indices in map(indices_in, blocks(file, options.encoding)):
            base, highest = int(indices.min(initial=base)), int(indices.max(initial=highest))
    if highest > MOST_FEATURES:
        raise InputError(f"{paths[0]}: expected indices up to {MOST_FEATURES}, found {highest}")
    inputs = tuple(Input(f"f{index}") for index in range(base, highest + 1))
    return [open_table(p, replace(options, model=Schema(inputs), index_base=base)) for p in paths]


def files_of(table: Table) -> list[Path]:
    """With the files beside them that name their columns or give the sizes of their queries."""
    near = (
        file.with_name(name + suffix)
        for file in table.files
        for name in dict.fromkeys((file.name, file.stem))
        for suffix in (".cd", ".query", ".group")
    )
    return [*table.files, *filter(Path.is_file, near)]


@dataclass(frozen=True)
class Columns:
    label: str
    group: str
    features: tuple[str, ...]


def choose_columns(
    table: Table, label: str | None, group: str | None, ignore: Sequence[str]
) -> Columns:
    ignored = {table.require(name, "--ignore") for name in ignore}
    names = [name for name in table.names if name not in ignored]
    label = label or table.layout.label or _usual(table, names, LABELS, "label")
    group = group or table.layout.group or _usual(table, names, GROUPS, "group")
    label, group = table.require(label, "the grades"), table.require(group, "the queries")
    features = [
        name
        for name in table.layout.features or names
        if name not in (label, group, *ignored, *ROW_NUMBERS)
        and fold(name) not in (*LABELS, *GROUPS, *IDS)
        and _holds_numbers(table, name)
    ]
    if not features:
        raise InputError(f"{table.name}: expected columns of numbers, found {preview(table.names)}")
    return Columns(label, group, tuple(features))


def _usual(table: Table, names: Sequence[str], usual: Sequence[str], role: str) -> str:
    found = [name for word in usual for name in names if fold(name) == word]
    # A query's id and its text stand for the same thing. Two kinds of grade do not.
    if not found or (role == "label" and len(found) > 1):
        raise InputError(
            f"{table.name}: expected one column named {', '.join(usual)}, "
            f"found {preview(found or names, 12)}; give --{role} COLUMN"
        )
    return found[0]


def _holds_numbers(table: Table, name: str) -> bool:
    """Delimited text has no types. Reading it all as numbers lets no bad cell hide a feature."""
    kind = table.schema.field(name).type
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
    return table.sources[0].format == "csv" or any(test(kind) for test in tests)


def read_judgements(table: Table, columns: Columns) -> Judgements:
    label, group, *names = map(table.require, (columns.label, columns.group, *columns.features))
    truth = read_truth(table, label, group, group)
    if truth.labels.min() < 0:
        raise InputError(
            f"{table.name}: expected grades from 0, found {truth.labels.min():g} in {label!r}; "
            "drop the rows that were not judged, or rescale"
        )
    chunks = table.chunks(dict.fromkeys(names, NUMBER))
    features = np.vstack([np.asarray(chunk.data.to_tensor(True), np.float32) for chunk in chunks])
    ids = truth.names.cast(pa.string()).to_numpy(zero_copy_only=False)
    queries = np.unique(ids, return_inverse=True)[1][truth.groups]
    found = Judgements(columns.features, features, truth.labels, queries)
    return found.take(np.argsort(queries, kind="stable"))
