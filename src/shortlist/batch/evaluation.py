"""Measures one model on a labelled table, or two side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from shortlist.batch.groups import codes, require_ids
from shortlist.batch.job import Job
from shortlist.batch.metrics import Difference, Gain, Ranked, Ties, auc, difference, mean
from shortlist.batch.scoring import output_index
from shortlist.errors import InputError
from shortlist.files import NUMBER, Chunk, Table
from shortlist.inputs.frame import Array, Arrow
from shortlist.progress import progress

Empty = Literal["skip", "zero", "one"]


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
    labels: Array
    groups: Array
    users: Array
    names: Arrow
    """Each group's id."""


@dataclass(frozen=True)
class Measure:
    value: float
    each: Array | None = None
    """Per group or per user, where the value is their plain mean."""

    def against(self, other: "Measure") -> Difference | None:
        if self.each is None or other.each is None:
            return None
        return difference(self.each, other.each)


def read_truth(table: Table, label: str, group: str, user: str) -> Truth:
    def checked(chunk: Chunk) -> tuple[Array, Arrow, Arrow]:
        data = chunk.data
        with chunk.located():
            labels = data[label].to_numpy(zero_copy_only=False)
            if len(odd := np.flatnonzero(~np.isfinite(labels))):
                reason = "expected a label, found none; fill it or drop the row"
                raise InputError(reason, int(odd[0]), label)
            return labels, require_ids(data[group], group), require_ids(data[user], user)

    parts = list(table.map(checked, {group: None, user: None, label: NUMBER}))
    if not sum(len(part[0]) for part in parts):
        raise InputError(f"{table.name}: expected rows to evaluate, found none")
    labels, groups, users = zip(*parts, strict=True)
    ids = pa.chunked_array(groups)
    numbers = codes(ids)
    names = ids.take(np.unique(numbers, return_index=True)[1]).combine_chunks()
    people = numbers if user == group else codes(pa.chunked_array(users))
    return Truth(np.concatenate(labels), numbers, people, names)


def read_scores(job: Job, by: str | None) -> Array:
    output, parts = output_index(job.outputs, by), []
    with progress("Scoring", job.table.size) as advance:
        for scored in job.scores():
            parts.append(scored.values[:, output])
            advance(scored.size)
    # A row without a profile comes last, as it does on the server.
    scores: Array = np.concatenate(parts)
    return np.where(np.isnan(scores), -np.inf, scores)


def measure_groups(truth: Truth, scores: Array, rules: Rules) -> dict[str, Measure]:
    ranked = Ranked(truth.labels, scores, truth.groups, rules.ties)
    found = {f"ndcg@{k}": ranked.ndcg(k, rules.gain) for k in rules.cutoffs}
    found["mrr"] = ranked.reciprocal_rank(rules.relevant)
    found["map"] = ranked.average_precision(rules.relevant)
    filler = {"skip": np.nan, "zero": 0.0, "one": 1.0}[rules.empty]
    filled = {name: np.nan_to_num(each, nan=filler) for name, each in found.items()}
    return {name: Measure(mean(each), each) for name, each in filled.items()}


def measure_pairs(truth: Truth, scores: Array, rules: Rules) -> dict[str, Measure]:
    users = Ranked(truth.labels, scores, truth.users)
    each = users.auc(rules.relevant)
    return {
        "auc": Measure(auc(truth.labels, scores, rules.relevant)),
        "user_auc": Measure(mean(each), each),
        "user_auc_weighted": Measure(mean(each, users.sizes())),
    }
