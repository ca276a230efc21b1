"""Scores, and the order that follows from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import numpy as np

from shortlist.errors import InputError, UnavailableError, among, preview
from shortlist.inputs.frame import Array
from shortlist.inputs.ids import Ids, ids_at, places
from shortlist.inputs.request import Request
from shortlist.schema import Id, Schema

_VECTOR_SORT_FROM = 200
NAN_SCORE = "nan_score"
"""The flag of a reply in which the model gave NaN for a candidate."""


@dataclass(slots=True, kw_only=True)
class Answer:
    """What a reply says besides its scores."""

    outputs: tuple[str, ...] = ("score",)
    versions: Mapping[str, str] = field(default_factory=dict)
    """The version of each served model that took part."""
    flags: tuple[str, ...] = ()
    """Why this is less than the full answer, if it is."""
    fresh: int = 0
    """The ids that were scored from a profile in the request."""
    unknown: int = 0
    """The ids that had no profile."""
    stages: Mapping[str, Array] = field(default_factory=dict)
    """A pipeline's scores by stage, in input order, NaN where a stage did not see a candidate."""
    decisions: Mapping[int, str] = field(default_factory=dict)
    """What a rule did to a candidate, by its position in the request, such as "dropped:filter"."""
    request_id: str = ""


@dataclass(slots=True)
class Scores(Answer):
    values: Array
    """In input order: shape (n,) for one output and (n, k) for several."""
    unscored: Array | None = None
    """True where an id had no profile, or the model gave no number. The value there is NaN."""
    order: Array | None = None
    """A pipeline's own ranking of the candidates, where it does not follow from `values`."""
    omitted: Array | None = None
    """True for an item that was removed from the catalogue, and is left out of a ranking."""

    def whole(self, ids: Ids | None) -> Array:
        """The values, if every candidate has one."""
        if self.unscored is None or not self.unscored.any():
            return self.values
        rows = np.flatnonzero(self.unscored)
        if ids is None or NAN_SCORE in self.flags:
            raise InputError(
                f"the model gave no score for {len(rows)} of the candidates, first for this one; "
                "check its inputs, or call rank, which lists such candidates last",
                int(rows[0]),
            )
        raise InputError(
            f"no profile for {len(rows)} of the item ids: {preview(ids_at(ids, rows[:11]), 10)}; "
            "send their profiles in items, add them with upsert or `shortlist update`, or call rank"
        )


@dataclass(slots=True)
class Ranking(Answer):
    """Candidates best first. Ties keep their input order, and unscored candidates come last."""

    indices: Array
    """Positions in the request."""
    scores: Array
    scored: Array
    """False where an id had no profile, or the model gave no number."""
    ids: list[Id] | None = None
    contributions: Array | None = None
    """With `explain`: a row for each returned candidate, as `Model.explain` gives it."""

    def __len__(self) -> int:
        return len(self.indices)


class Scorer(Protocol):
    """A model or a pipeline. It is safe to call from several threads."""

    @property
    def schema(self) -> Schema: ...

    def evaluate(self, request: Request) -> Scores: ...


@runtime_checkable
class Explainer(Protocol):
    def contributions(self, request: Request) -> Array: ...


def best_first(values: Array, top_k: int | None = None) -> Array:
    """The positions of the highest values. Ties keep their order and NaN comes last."""
    losses = -values
    if top_k and top_k * 4 < len(losses):
        parted = losses.copy()
        parted.partition(top_k - 1)
        (contenders,) = (losses <= parted[top_k - 1]).nonzero()
        if len(contenders):
            best: Array = contenders[losses[contenders].argsort(kind="stable")[:top_k]]
            return best
    if len(losses) < _VECTOR_SORT_FROM or np.isnan(losses.max()):
        return losses.argsort(kind="stable")[:top_k]
    # Only numpy's unstable sort is vectorised. A second one puts each run of ties in order.
    order = losses.argsort()
    ranked = losses[order]
    if (rises := ranked[1:] != ranked[:-1]).all():
        return order[:top_k]
    order[1:] |= rises.cumsum() << 32
    order.sort()
    return order[:top_k] & 0xFFFF_FFFF


def output_values(values: Array, outputs: tuple[str, ...], output: str | None) -> Array:
    """The one output to rank by, which must be named if there are several."""
    if output is None and values.ndim == 1:
        return values
    if output is None or output not in outputs:
        found = "none" if output is None else preview([output])
        raise InputError(
            f"expected the output to rank by, one of {preview(outputs, 20)}, found {found}"
        )
    return values if values.ndim == 1 else values[:, outputs.index(output)]


def rank(scores: Scores, ids: Ids | None, top_k: int | None, output: str | None) -> Ranking:
    return _ranking(scores, ids, _order(scores, top_k, output, scores.omitted))


def rank_request(
    scores: Scores, request: Request, top_k: int | None, output: str | None, with_ids: bool = True
) -> Ranking:
    """As `rank`, with the request's excluded ids left out and its pinned ids first."""
    scores.request_id, ids = request.request_id, request.ids if with_ids else None
    if scores.order is not None or (request.exclude is None and request.pin is None):
        return rank(scores, ids, top_k, output)  # A pipeline has applied both already.
    excluded, pinned = excluded_and_pinned(request)
    if scores.omitted is not None:
        excluded, pinned = excluded | scores.omitted, pinned[~scores.omitted[pinned]]
    excluded[pinned] = True
    order = np.concatenate([pinned, _order(scores, top_k, output, excluded)])
    return _ranking(scores, ids, order[:top_k])


def add_contributions(ranking: Ranking, scorer: object, request: Request) -> None:
    """Explain the returned candidates. A pipeline has its stages' scores instead."""
    if not isinstance(scorer, Explainer):
        return
    rows = ranking.indices[ranking.scored]
    with among(rows, request.context.names or ()):
        found = scorer.contributions(request.take(rows))
    ranking.contributions = np.full((len(ranking), *found.shape[1:]), np.nan, found.dtype)
    ranking.contributions[ranking.scored] = found


def excluded_and_pinned(request: Request) -> tuple[Array, Array]:
    """Which candidates the request excludes, and the positions of those that it pins, in order."""
    ids, exclude, pin = request.ids, request.exclude, request.pin
    excluded, pinned = np.zeros(request.rows, bool), np.empty(0, np.intp)
    if ids is None and any(named is not None and len(named) for named in (exclude, pin)):
        raise InputError("exclude and pin name items by id; pass the candidates' ids too")
    if ids is not None and exclude is not None:
        excluded = places(ids, exclude) >= 0
    if ids is not None and pin is not None and len(pin):
        pinned = places(pin, ids)
        if pinned.min() < 0:
            absent = preview(ids_at(pin, np.flatnonzero(pinned < 0)[:6]))
            raise InputError(f"pin has {absent}, which ids lacks; add it to the candidates")
        if excluded[pinned].any():
            both = preview(ids_at(pin, np.flatnonzero(excluded[pinned])[:6]))
            raise InputError(f"{both} is both in exclude and in pin; keep one")
        pinned = np.fromiter(dict.fromkeys(pinned.tolist()), np.intp)
    return excluded, pinned


def refuse_flags(flags: Sequence[str]) -> None:
    """An array cannot say that it is less than the full answer, so `score` raises instead."""
    if flags:
        down = any(flag.endswith("unavailable") for flag in flags)
        raise (UnavailableError if down else InputError)(
            f"the scores would be flagged {preview(flags)}, which an array cannot show; "
            "mend the cause, or call rank, whose result has the flags"
        )


def _order(scores: Scores, top_k: int | None, output: str | None, without: Array | None) -> Array:
    if scores.order is not None:
        if output is not None:  # A pipeline has its own order, but a wrong name is still an error.
            output_values(scores.values, scores.outputs, output)
        return scores.order[:top_k]
    values = output_values(scores.values, scores.outputs, output)
    unscored = scores.unscored
    if without is None and unscored is None:
        return best_first(values, top_k)
    rest = np.arange(len(values)) if without is None else np.flatnonzero(~without)
    scored, last = (
        (rest, rest[:0]) if unscored is None else (rest[~unscored[rest]], rest[unscored[rest]])
    )
    return np.append(scored[best_first(values[scored], top_k)], last)[:top_k]


def _ranking(scores: Scores, ids: Ids | None, order: Array) -> Ranking:
    return Ranking(
        order,
        scores.values[order],
        order >= 0 if scores.unscored is None else ~scores.unscored[order],
        None if ids is None else ids_at(ids, order),
        outputs=scores.outputs,
        versions=scores.versions,
        flags=scores.flags,
        fresh=scores.fresh,
        unknown=scores.unknown,
        stages=scores.stages,
        decisions=scores.decisions,
        request_id=scores.request_id,
    )
