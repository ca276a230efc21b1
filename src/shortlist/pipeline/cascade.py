"""One request's way through the stages: who is still in, and what each stage did to them."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from shortlist.errors import ExpiredError, InputError, among
from shortlist.inputs.frame import Array
from shortlist.inputs.ids import Ids
from shortlist.inputs.request import Request
from shortlist.pipeline.caps import ValueOf, cap_in_window, cap_overall
from shortlist.pipeline.declaration import BlendStage, CapStage, FilterStage, ModelStage, Stage
from shortlist.pipeline.expression import AS_LIST, Expression, Reference
from shortlist.pipeline.functions import Value
from shortlist.pipeline.values import RuleValues
from shortlist.results import Scores, best_first, excluded_and_pinned

_HEAD = 16
"""How many of the best are put in order before a cap asks for more."""
_NO_ROWS = np.empty(0, np.intp)


@dataclass(slots=True)
class _StageScores:
    rows: Array
    """The positions of the candidates that the stage saw."""
    values: Mapping[str | None, Array]
    """For those, by output. None is the stage's own score, if it has a single one."""


class _Fallback(Scores):
    def whole(self, ids: Ids | None) -> Array:
        """A bare array carries no flag, so it must not hold another stage's scores."""
        raise ExpiredError(
            "the pipeline would not finish by the deadline; allow more time, or call rank to get "
            "an earlier stage's order"
        )


class Cascade:
    def __init__(self, request: Request, values: RuleValues) -> None:
        self.request, self._values, self._total = request, values, request.rows
        self._traced = request.stages or request.explain
        self.rows = np.arange(self._total)
        """The positions of the candidates that are still in. Input order settles later ties."""
        self.scores: dict[str, _StageScores] = {}
        self.leader: str | None = None
        """The latest stage that gave each candidate a single score."""
        self._caps: list[tuple[CapStage, ValueOf]] = []
        """Those that the leader's order has yet to pass."""
        self._cut: list[Array] = []
        self._unscored = _NO_ROWS
        self._flags: list[str] = []
        self._fresh = self._unknown = 0
        self._decisions: dict[int, str] = {}
        self._pinned = _NO_ROWS
        if request.exclude is not None or request.pin is not None:
            excluded, self._pinned = excluded_and_pinned(request)
            self._note(self._pinned, "pinned")
            self._narrow(~excluded, "excluded")

    def add_model(self, stage: ModelStage, scores: Scores) -> None:
        """`scores` are the survivors'."""
        values: dict[str | None, Array] = {None: scores.values, scores.outputs[0]: scores.values}
        if scores.values.ndim > 1:
            values = dict(zip(scores.outputs, scores.values.T, strict=True))
            values |= {None: values[stage.output]} if stage.output else {}
        self._add(stage, values)
        self._flags += scores.flags
        self._fresh = max(self._fresh, scores.fresh)
        self._unknown = max(self._unknown, scores.unknown)
        unscored = scores.unscored
        if scores.omitted is not None:
            unscored = None if unscored is None else unscored[~scores.omitted]
            self.remove(scores.omitted)
        if unscored is not None and unscored.any():
            self._unscored = np.union1d(self._unscored, self.rows[unscored])
            self._narrow(~unscored, f"unscored:{stage.name}")

    def remove(self, removed: Array) -> None:
        """Leave out these of the survivors, even if they are pinned."""
        self._pinned = self._pinned[~np.isin(self._pinned, self.rows[removed])]
        self._narrow(~removed, "removed")

    def add_blend(self, stage: BlendStage) -> None:
        self._add(stage, {None: self._evaluate(stage.expression, float)})

    def add_filter(self, stage: FilterStage) -> None:
        passed = self._evaluate(stage.expression, bool)
        if len(self._pinned):
            passed = passed | np.isin(self.rows, self._pinned)
        self._narrow(passed, "dropped:" + stage.name)

    def add_cap(self, stage: CapStage) -> None:
        known = stage.by in self.scores
        values = self._spread(stage.by) if known else self._values.of(stage.by, None)
        self._caps.append((stage, _reader(values, self.request.top_k is not None)))

    def keep(self, stage: Stage) -> None:
        """Let the best `stage.keep` go on, and the pinned."""
        if stage.keep is not None and stage.keep < len(self.rows):
            order = self._order(None)
            cut = order[stage.keep + len(self._pinned) :]
            self._cut.append(cut)
            leaving = np.zeros(self._total, bool)
            leaving[cut] = True
            self._narrow(~leaving[self.rows], f"cut:{stage.name}")

    def finish(self, top_k: int | None, *, early: bool = False) -> Scores:
        """The pinned, the survivors, those cut (from the latest cut back), then the unscored."""
        score, order = self._spread(self.leader or ""), self._order(top_k)
        if len(order) != top_k:
            last = self._unscored[~np.isin(self._unscored, self._pinned)]
            order = np.concatenate([order, *reversed(self._cut), last])[:top_k]
        unscored = None
        if len(self._unscored):
            unscored = np.zeros(self._total, bool)
            unscored[self._unscored] = True
            score = np.where(unscored, np.nan, score)
        flags = [*self._flags, f"fallback:{self.leader}"] if early else self._flags
        return (_Fallback if early else Scores)(
            score,
            unscored,
            order,
            flags=tuple(dict.fromkeys(flags)),
            fresh=self._fresh,
            unknown=self._unknown,
            stages=self._stages() if self._traced else {},
            decisions=self._decisions,
        )

    def _add(self, stage: ModelStage | BlendStage, values: Mapping[str | None, Array]) -> None:
        self.scores[stage.name] = _StageScores(self.rows, values)
        if None in values:
            self.leader, self._caps = stage.name, []

    def _order(self, top_k: int | None) -> Array:
        """The pinned, and then the other survivors by the leader's scores and the caps."""
        rows, pinned, values = self.rows, self._pinned, self._lookup((self.leader or "", None))
        if len(pinned):
            others = ~np.isin(rows, pinned)
            rows, values = rows[others], values[others]
        if not self._caps:
            best = rows[best_first(values, top_k)]
            return np.concatenate([pinned, best])[:top_k] if len(pinned) else best
        fixed = set(pinned.tolist())
        ranking: Iterator[int] = chain(pinned.tolist(), _lazily(rows, values, top_k))
        moves: dict[str, set[int]] = {}
        for cap, value_of in self._caps:
            moved = moves[cap.name] = set()
            if cap.window is None:
                ranking = cap_overall(ranking, value_of, cap.most, fixed, moved)
            else:
                ranking = cap_in_window(ranking, value_of, cap.most, cap.window, fixed, moved)
        order = np.fromiter(ranking if self._traced else islice(ranking, top_k), np.intp)
        for name, moved in moves.items() if self._traced else ():
            self._decisions.update(dict.fromkeys(moved, f"moved:{name}"))
        return order[:top_k]

    def _narrow(self, kept: Array, why: str) -> None:
        if self._traced:
            self._note(self.rows[~kept], why)
        rows = kept.nonzero()[0] if len(kept) == self._total else self.rows[kept]
        if len(rows) < len(kept):
            self.rows = rows

    def _note(self, rows: Array, why: str) -> None:
        if self._traced:
            self._decisions.update(dict.fromkeys(rows.tolist(), why))

    def _evaluate(self, expression: Expression, dtype: type) -> Array:
        """A value for each survivor."""
        if not len(self.rows):
            return np.empty(0, dtype)
        try:
            values = np.asarray(expression.evaluate(self._lookup))
        except InputError:
            with among(self.rows, self.request.context.names or ()):
                raise
        return values if values.shape == self.rows.shape else np.full(len(self.rows), values)

    def _spread(self, stage: str, output: str | None = None) -> Array:
        """In input order, with NaN for the candidates that the stage did not see."""
        result = self.scores[stage]
        values = result.values[output]
        if len(values) == self._total:
            return values
        spread = np.empty(self._total, values.dtype)
        spread.fill(np.nan)
        spread[result.rows] = values
        return spread

    def _lookup(self, reference: Reference) -> Value:
        """For the survivors."""
        name, output = reference
        if (result := self.scores.get(name)) is None:
            read = self._values.list_of if output == AS_LIST else self._values.of
            return read(name, None if len(self.rows) == self._total else self.rows)
        if result.rows is self.rows:
            return result.values[output]
        return self._spread(name, output)[self.rows]

    def _stages(self) -> dict[str, Array]:
        stages = {}
        for name, result in self.scores.items():
            outputs = [output for output in result.values if output is not None]
            if None in result.values:
                stages[name] = self._spread(name)
            if len(outputs) > 1:
                stages.update({f"{name}.{key}": self._spread(name, key) for key in outputs})
        return stages


def _lazily(rows: Array, values: Array, top_k: int | None) -> Iterator[int]:
    """The rows best first. Most caps are content with the head."""
    head = [] if top_k is None else rows[best_first(values, _HEAD + top_k)].tolist()
    yield from head
    yield from rows[best_first(values)[len(head) :]].tolist()


def _reader(values: Value, few: bool) -> ValueOf:
    """Gives one candidate's value, or None if it is missing. `few` of them will be asked for."""
    if isinstance(values, str | int | float):
        return lambda _: values if values == values else None
    if not isinstance(values, np.ndarray):
        return (lambda row: values[row].as_py()) if few else values.to_pylist().__getitem__
    if values.dtype.kind != "f":
        return values.item

    def number(row: int) -> Hashable | None:
        value: float = values.item(row)
        return value if value == value else None

    return number
