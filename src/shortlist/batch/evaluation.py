"""Measures one model on a labelled table, or two side by side."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa

from shortlist.batch.groups import codes, require_ids
from shortlist.batch.job import Job
from shortlist.batch.metrics import Difference, Gain, Ranked, Ties, difference, mean
from shortlist.batch.scoring import output_index
from shortlist.errors import InputError
from shortlist.files import NUMBER, Chunk, Table
from shortlist.inputs.frame import Array, Arrow
from shortlist.progress import progress

Empty = Literal["skip", "zero", "one"]
Unjudged = Literal["zero", "skip"]


@dataclass(frozen=True)
class Rules:
    """The choices on which implementations of the same metric differ."""

    cutoffs: Sequence[int] = (10,)
    gain: Gain = "linear"
    ties: Ties = "average"
    empty: Empty = "skip"
    """What a group without a relevant row counts as."""
    relevant: float | None = None
    """The lowest relevant label. By default, any above 0."""
    unjudged: Unjudged = "zero"
    """What a row without a label counts as."""

    def describe(self) -> dict[str, str]:
        return {
            "gain": {"linear": "linear (the label)", "exponential": "exponential (2^label - 1)"}[
                self.gain
            ],
            "ties": {
                "average": "average (the mean over all orders of equal scores)",
                "input": "input (equal scores keep their order; half a pair in AUC)",
                "worst": "worst (lower labels first among equal scores; half a pair in AUC)",
            }[self.ties],
            "relevant": "label > 0" if self.relevant is None else f"label >= {self.relevant:g}",
            "groups with nothing relevant": {
                "skip": "left out",
                "zero": "count as 0",
                "one": "count as 1",
            }[self.empty],
        }


@dataclass(frozen=True)
class Truth:
    """The judgements of a labelled table, a row each."""

    labels: Array
    """NaN for a row that nobody judged."""
    groups: Array
    users: Array
    names: Arrow
    """Each group's id."""


@dataclass(frozen=True)
class RankedRun:
    """How one model, pipeline or column of scores ranked the rows."""

    scores: Array
    """The higher the better. NaN, for a row that has none, ranks last."""
    order: Array | None = None
    """A pipeline's ranking within each group, higher first. NaN for a row that it left out."""


@dataclass(frozen=True)
class Measure:
    value: float
    each: Array | None = None
    """Per group or per user, where the value is their plain mean."""

    def against(self, other: "Measure") -> Difference | None:
        if self.each is None or other.each is None:
            return None
        return difference(self.each, other.each)


def read_truth(table: Table, label: str, group: str, user: str, gaps: bool = False) -> Truth:
    """A row without a label is refused, unless `gaps` is set."""

    def checked(chunk: Chunk) -> tuple[Array, Arrow, Arrow]:
        data = chunk.data
        with chunk.located():
            labels = data[label].to_numpy(zero_copy_only=False)
            if len(odd := np.flatnonzero(np.isinf(labels) if gaps else ~np.isfinite(labels))):
                reason = f"expected a label, found {labels[odd[0]]}; mend it or drop the row"
                raise InputError(reason, int(odd[0]), label)
            return labels, require_ids(data[group], group), require_ids(data[user], user)

    parts = list(table.map(checked, {group: None, user: None, label: NUMBER}))
    if all(np.isnan(part[0]).all() for part in parts):
        raise InputError(f"{table.name}: expected rows with a label to evaluate, found none")
    labels, groups, users = zip(*parts, strict=True)
    ids = pa.chunked_array(groups)
    numbers = codes(ids)
    names = ids.take(np.unique(numbers, return_index=True)[1]).combine_chunks()
    people = numbers if user == group else codes(pa.chunked_array(users))
    return Truth(np.concatenate(labels), numbers, people, names)


def read_scores(job: Job, by: str | None, groups: Array) -> RankedRun:
    output, chunks = output_index(job.outputs, by), []
    with progress("Scoring", job.table.size) as advance:
        for scored in job.scores():
            chunks.append((scored.values[:, output], scored.places))
            advance(scored.size)
    scores, places = zip(*chunks, strict=True)
    if places[0] is None:
        return RankedRun(np.concatenate(scores))
    return _in_order(np.concatenate(scores), np.concatenate(places), groups)


def _in_order(scores: Array, places: Array, groups: Array) -> RankedRun:
    """A pipeline's own order. Neighbours with equal scores are still a tie."""
    order = np.lexsort((places, groups))
    tied = (np.diff(scores[order]) == 0) & (np.diff(places[order]) == 1)
    ranks = np.empty(len(order))
    ranks[order] = places[order][np.maximum.accumulate(np.arange(len(order)) * np.r_[0, ~tied])]
    return RankedRun(scores, -ranks)


def read_column(table: Table, column: str) -> RankedRun:
    """Scores that some other system gave."""
    return RankedRun(table.read({column: NUMBER})[column].to_numpy())


def _ranked(truth: Truth, run: RankedRun, groups: Array, rules: Rules) -> tuple[Ranked, Array]:
    """Also gives the numbers of the groups that it holds: one with no judged row may be gone."""
    rows = np.flatnonzero(~np.isnan(truth.labels)) if rules.unjudged == "skip" else slice(None)
    scores = (run.scores if run.order is None else run.order)[rows]
    returned = None if run.order is None else ~np.isnan(scores)
    scores = np.where(np.isnan(scores), -np.inf, scores)
    labels = np.nan_to_num(truth.labels[rows])
    return Ranked(labels, scores, groups[rows], rules.ties, returned), np.unique(groups[rows])


def measure_groups(truth: Truth, run: RankedRun, rules: Rules) -> dict[str, Measure]:
    ranked, held = _ranked(truth, run, truth.groups, rules)
    found = {f"ndcg@{k}": ranked.ndcg(k, rules.gain) for k in rules.cutoffs}
    found["mrr"] = ranked.reciprocal_rank(rules.relevant)
    found["map"] = ranked.average_precision(rules.relevant)
    filler = {"skip": np.nan, "zero": 0.0, "one": 1.0}[rules.empty]
    measures = {}
    for name, values in found.items():
        each = np.full(len(truth.names), np.nan)
        each[held] = np.nan_to_num(values, nan=filler)
        measures[name] = Measure(mean(each), each)
    return measures


def measure_pairs(truth: Truth, run: RankedRun, rules: Rules) -> dict[str, Measure]:
    """AUC compares rows of different groups, and so goes by a pipeline's scores, not its order."""
    run, rules = RankedRun(run.scores), replace(rules, ties="average")
    users, _ = _ranked(truth, run, truth.users, rules)
    everyone, _ = _ranked(truth, run, np.zeros_like(truth.users), rules)
    each = users.auc(rules.relevant)
    return {
        "auc": Measure(mean(everyone.auc(rules.relevant))),
        "user_auc": Measure(mean(each), each),
        "user_auc_weighted": Measure(mean(each, users.sizes())),
    }
