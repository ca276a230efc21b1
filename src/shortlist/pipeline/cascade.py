"""One request's way through the stages: who is still in, and what each stage gave them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from shortlist.errors import ExpiredError
from shortlist.inputs.frame import Array, Column
from shortlist.inputs.request import Request
from shortlist.pipeline.declaration import BlendStage, ModelStage
from shortlist.pipeline.expression import Reference
from shortlist.results import Scores, best_first


@dataclass(slots=True)
class _Result:
    """In input order, with NaN for the candidates that the stage did not see."""

    score: Array | None
    """None for a model with several outputs and none chosen."""
    outputs: Mapping[str, Array]


class _Fallback(Scores):
    def whole(self, ids: Column | None) -> Array:
        """A bare array carries no flag, so it must not hold another stage's scores."""
        raise ExpiredError(
            "the pipeline would not finish by the deadline; allow more time, or call rank to get "
            "an earlier stage's order"
        )


class Cascade:
    def __init__(self, request: Request) -> None:
        self.request = request
        """For only the candidates that are still in."""
        self._total = request.rows
        self.rows = np.arange(request.rows)
        """Where those are in the whole request."""
        self._results: dict[str, _Result] = {}
        self._dropped: list[Array] = []
        self._unscored = np.zeros(request.rows, bool)
        self._flags: list[str] = []
        self._fresh = self._unknown = 0
        self.leader: str | None = None
        """The latest stage that gave each candidate a single score."""

    def add_model(self, stage: ModelStage, scores: Scores) -> None:
        values = self._spread(scores.values)
        columns = [values] if values.ndim == 1 else values.T
        outputs = dict(zip(scores.outputs, columns, strict=True))
        score = values if values.ndim == 1 else outputs.get(stage.output or "")
        self._flags += scores.flags
        self._fresh = max(self._fresh, scores.fresh)
        self._unknown = max(self._unknown, scores.unknown)
        if scores.unscored is not None and scores.unscored.any():
            self._unscored[self.rows[scores.unscored]] = True
            self._narrow(~scores.unscored)
        self._add(stage, _Result(score, outputs))

    def add_blend(self, stage: BlendStage) -> None:
        self._add(stage, _Result(self._spread(stage.blend.evaluate(self._lookup)), {}))

    def finish(self, top_k: int | None, stages: bool, *, early: bool = False) -> Scores:
        """Ranked by the leader; then those cut, from the latest cut back; then the unscored."""
        assert self.leader is not None
        score = self._results[self.leader].score
        assert score is not None
        unscored = np.flatnonzero(self._unscored)
        best = self.rows[best_first(score[self.rows])]
        flags = [*self._flags, f"fallback:{self.leader}"] if early else self._flags
        return (_Fallback if early else Scores)(
            np.where(self._unscored, np.nan, score) if len(unscored) else score,
            self._unscored if len(unscored) else None,
            np.concatenate([best, *reversed(self._dropped), unscored])[:top_k],
            flags=tuple(dict.fromkeys(flags)),
            fresh=self._fresh,
            unknown=max(self._unknown, len(unscored)),
            stages=self._stages() if stages else {},
        )

    def _add(self, stage: ModelStage | BlendStage, result: _Result) -> None:
        self._results[stage.name] = result
        if result.score is None:
            return
        self.leader = stage.name
        if stage.keep is not None and stage.keep < len(self.rows):
            order = best_first(result.score[self.rows])
            self._dropped.append(self.rows[order[stage.keep :]])
            kept = np.zeros(len(order), bool)
            kept[order[: stage.keep]] = True
            self._narrow(kept)

    def _narrow(self, kept: Array) -> None:
        """Survivors stay in input order, so that later ties do too."""
        self.request = self.request.take(np.flatnonzero(kept))
        self.rows = self.rows[kept]

    def _spread(self, values: Array) -> Array:
        if len(values) == self._total:
            return values
        spread = np.full((self._total, *values.shape[1:]), np.nan, values.dtype)
        spread[self.rows] = values
        return spread

    def _lookup(self, reference: Reference) -> Array:
        result = self._results[reference[0]]
        values = result.score if reference[1] is None else result.outputs[reference[1]]
        assert values is not None
        return values[self.rows]

    def _stages(self) -> dict[str, Array]:
        stages = {}
        for name, result in self._results.items():
            if result.score is not None:
                stages[name] = result.score
            if len(result.outputs) > 1:
                stages.update({f"{name}.{key}": v for key, v in result.outputs.items()})
        return stages
