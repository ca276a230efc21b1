"""Scores, and the order that follows from them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from shortlist.errors import InputError, preview
from shortlist.inputs.frame import Array, Column
from shortlist.inputs.request import Request
from shortlist.schema import Id, Schema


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


@dataclass(slots=True)
class Scores(Answer):
    values: Array
    """In input order: shape (n,) for one output and (n, k) for several."""
    unscored: Array | None = None
    """True where an id had no profile. The value there is NaN."""
    order: Array | None = None
    """A pipeline's own ranking of the candidates, where it does not follow from `values`."""

    def whole(self, ids: Column | None) -> Array:
        """The values, if every candidate has one."""
        if self.unscored is not None and ids is not None and self.unscored.any():
            rows = np.flatnonzero(self.unscored)
            raise InputError(
                f"no profile for {len(rows)} of the item ids: "
                f"{preview(ids_at(ids, rows[:11]), 10)}; "
                "send their profiles in items, add them with `shortlist update`, or call rank"
            )
        return self.values


@dataclass(slots=True)
class Ranking(Answer):
    """Candidates best first. Ties keep their input order, and unscored candidates come last."""

    indices: Array
    """Positions in the request."""
    scores: Array
    scored: Array
    """False where an id had no profile."""
    ids: list[Id] | None = None

    def __len__(self) -> int:
        return len(self.indices)


class Scorer(Protocol):
    """A model or a pipeline. It is safe to call from several threads."""

    @property
    def schema(self) -> Schema: ...

    def evaluate(self, request: Request) -> Scores: ...


def best_first(values: Array, top_k: int | None = None) -> Array:
    """The positions of the highest values. Ties keep their order and NaN comes last."""
    if top_k is not None and (not isinstance(top_k, int | np.integer) or top_k < 0):
        raise InputError(f"expected top_k as a count from 0, or none for all, found {top_k!r}")
    losses = -values
    if top_k and top_k * 4 < len(values):
        contenders = np.flatnonzero(losses <= np.partition(losses, top_k - 1)[top_k - 1])
        if len(contenders):
            return contenders[np.argsort(losses[contenders], kind="stable")[:top_k]]
    return np.argsort(losses, kind="stable")[:top_k]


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


def rank(scores: Scores, ids: Column | None, top_k: int | None, output: str | None) -> Ranking:
    if scores.order is not None:
        if output is not None:  # A pipeline has its own order, but a wrong name is still an error.
            output_values(scores.values, scores.outputs, output)
        order = scores.order[:top_k]
    elif scores.unscored is None:
        order = best_first(output_values(scores.values, scores.outputs, output), top_k)
    else:
        scored = np.flatnonzero(~scores.unscored)
        best = best_first(output_values(scores.values[scored], scores.outputs, output), top_k)
        order = np.append(scored[best], np.flatnonzero(scores.unscored))[:top_k]
    return Ranking(
        order,
        scores.values[order],
        np.ones(len(order), bool) if scores.unscored is None else ~scores.unscored[order],
        None if ids is None else ids_at(ids, order),
        **{name: getattr(scores, name) for name in Answer.__slots__},
    )


def ids_at(ids: Column, rows: Array) -> list[Id]:
    found: list[Id] = ids[rows].tolist() if isinstance(ids, np.ndarray) else ids.take(rows).tolist()  # type: ignore[union-attr]
    return found
