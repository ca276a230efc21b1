"""Hands a batch's requests to a model or a pipeline, and puts its answers in the rows' order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pyarrow as pa

from shortlist.batch.groups import codes
from shortlist.batch.requests import requests
from shortlist.batch.wiring import Wiring
from shortlist.errors import InputError, among, preview
from shortlist.files import NUMBER, TEXT
from shortlist.inputs.frame import Array, Arrow
from shortlist.inputs.ids import ids_at
from shortlist.inputs.request import Request
from shortlist.progress import notice
from shortlist.results import NAN_SCORE, Scores, refuse_flags
from shortlist.runtime.model import Model
from shortlist.runtime.profiles.lookup import find_user

if TYPE_CHECKING:
    from shortlist.pipeline import BoundPipeline

FileScorer: TypeAlias = "Model | BoundPipeline"


@dataclass(frozen=True)
class Scoring:
    """How rows become requests, and what is asked of them."""

    group: str | None = None
    context: Mapping[str, str] = field(default_factory=dict)
    """Inputs with one value for all rows, written as in a CSV cell."""
    ignore: Sequence[str] = ()
    """Columns that the model does not get."""
    raw: bool = False
    allow_unknown: bool = False
    """Leaves a row that cannot be scored at NaN, instead of refusing it."""
    explain: bool = False


@dataclass(frozen=True)
class Scored:
    """What some rows gave."""

    values: Array
    """A column for each output."""
    reasons: Sequence[Array]
    """The columns that `RowScorer.reasons` names."""
    places: Array | None = None
    """A pipeline's rank for each row within its request, from 1. NaN if it left the row out."""
    groups: Arrow | None = None
    size: float = 0.0
    """Their share of the table's size."""

    def __getitem__(self, rows: slice) -> "Scored":
        places = None if self.places is None else self.places[rows]
        return Scored(self.values[rows], [column[rows] for column in self.reasons], places)


def mixes_rows(model: FileScorer) -> bool:
    """Whether a candidate's score depends on the others in its request."""
    if isinstance(model, Model):
        return bool(getattr(model.engine, "mixes_rows", False))
    return model.mixes_rows


@dataclass(frozen=True)
class RowScorer:
    model: FileScorer
    wiring: Wiring
    scoring: Scoring

    @cached_property
    def reasons(self) -> Arrow:
        """The schema of what explains a score: SHAP values, or a pipeline's stages and rules."""
        model, outputs = self.model, self.model.schema.outputs
        if not self.scoring.explain:
            return pa.schema([])
        if not isinstance(model, Model):
            stages = [(f"stage_{name}", NUMBER) for name in model.stage_names]
            return pa.schema([*stages, ("decision", TEXT)])
        inputs = [*(spec.name for spec in model.schema.inputs), "expected_value"]
        prefixes = [f"shap_{output}" for output in outputs] if outputs[1:] else ["shap"]
        return pa.schema([(f"{prefix}_{name}", NUMBER) for prefix in prefixes for name in inputs])

    def __call__(self, data: Arrow, groups: Arrow | None = None) -> Scored:
        """With `groups`, each of them is one request."""
        count = data.num_rows
        values = np.full((count, len(self.model.schema.outputs)), np.nan)
        reasons = [np.full(count, np.nan, "O" if k == TEXT else "d") for k in self.reasons.types]
        ordered = groups is not None and not isinstance(self.model, Model)
        places = np.full(count, np.nan) if ordered else None
        if groups is not None:
            _require_one_context(data, groups, self.wiring)
        for rows, request in requests(self.wiring, data, groups) if count else ():
            request = replace(request, raw=self.scoring.raw, stages=self.scoring.explain)
            with among(rows):
                if self._is_stranger(request):
                    continue
                scores = self._evaluate(request)
                values[rows] = scores.values.reshape(len(rows), -1)
                if reasons:
                    self._explain(request, scores, rows, reasons)
            if places is not None and scores.order is not None:
                places[rows[scores.order]] = np.arange(len(scores.order)) + 1
        return Scored(values, reasons, places)

    def _evaluate(self, request: Request) -> Scores:
        scores = self.model.evaluate(request)
        refuse_flags([flag for flag in scores.flags if flag != NAN_SCORE])
        unscored = 0 if scores.unscored is None else np.count_nonzero(scores.unscored)
        if scores.unknown > unscored:
            notice("some ids have no profile, and are scored with the bundle's default profile")
        if scores.unscored is None or not unscored or self.scoring.allow_unknown:
            return scores
        rows = np.flatnonzero(scores.unscored)[:1]
        if NAN_SCORE in scores.flags:
            advice = "check its inputs, or leave its score empty with --allow-unknown"
            raise InputError(f"the model gave no number for this row; {advice}", int(rows[0]))
        raise _unknown("item", ids_at(request.ids, rows), int(rows[0]), self.wiring.item)

    def _explain(self, request: Request, scores: Scores, rows: Array, into: list[Array]) -> None:
        if not isinstance(self.model, Model):
            for name, column in zip(self.model.stage_names, into, strict=False):
                column[rows] = scores.stages.get(name, np.nan)
            into[-1][rows[list(scores.decisions)]] = list(scores.decisions.values())
            return
        if scores.unscored is not None:
            request, rows = request.take(kept := np.flatnonzero(~scores.unscored)), rows[kept]
        found = self.model.contributions(request).reshape(len(rows), len(into))
        for column, values in zip(into, found.T, strict=True):
            column[rows] = values

    def _is_stranger(self, request: Request) -> bool:
        if request.user is None or not self.wiring.stored_user:
            return False
        model = self.model
        members = (
            [model] if isinstance(model, Model) else [m.scorer for m in model.members.values()]
        )
        try:
            for table in (member.tables["user"] for member in members if "user" in member.tables):
                find_user(table, request.user)
        except InputError:
            if not self.scoring.allow_unknown:
                raise _unknown("user", [request.user], 0, self.wiring.user) from None
            return True
        return False


def _require_one_context(data: Arrow, groups: Arrow, wiring: Wiring) -> None:
    """A second user or context would cut a group into requests that do not see each other."""
    own = codes(groups)
    firsts = np.unique(own, return_index=True)[1][own]
    for name in filter(None, (wiring.user, *wiring.shared)):
        values = codes(data[name])
        if len(odd := np.flatnonzero(values != values[firsts])):
            reason = "a group is one request, so its rows must agree on this column; check --group"
            raise InputError(reason, int(odd[0]), name)


def _unknown(scope: str, ids: list[int | str], row: int, column: str | None) -> InputError:
    advice = "add it with `shortlist update`, or leave its score empty with --allow-unknown"
    return InputError(f"no profile for the {scope} {preview(ids)}; {advice}", row, column)
