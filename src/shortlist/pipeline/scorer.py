"""A declared pipeline, and the scorer that it becomes with one version of each of its models."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from shortlist.errors import InputError, preview
from shortlist.inputs.frame import Array, Column
from shortlist.inputs.ids import Ids
from shortlist.inputs.request import Request
from shortlist.pipeline.cascade import Cascade
from shortlist.pipeline.declaration import (
    BlendStage,
    CapStage,
    Declaration,
    FilterStage,
    ModelStage,
    ScoringStage,
    Stage,
    read_declaration,
    uses_of,
)
from shortlist.pipeline.names import RuleNames
from shortlist.pipeline.pacing import Pace, stop_time
from shortlist.pipeline.routing import Router, StageColumns, numbered_as
from shortlist.pipeline.union import unite
from shortlist.pipeline.values import RuleValues, removed_items
from shortlist.results import Scores
from shortlist.runtime.model import Model
from shortlist.schema import Input, Schema

PLANS = 16
"""How many combinations of versions a pipeline remembers."""
_TREE_BYTES_PER_COPIED_BYTE = 1000
"""Scoring one row against so many bytes of trees takes about as long as copying one byte."""


@dataclass(frozen=True)
class Member:
    version: str
    scorer: Model


class _PipelinePlan:
    """What follows from the models' schemas. It holds no model, so it keeps none in memory."""

    def __init__(
        self, declaration: Declaration, members: Mapping[str, Member], live: Sequence[Input]
    ) -> None:
        schemas = {name: member.scorer.schema for name, member in members.items()}
        stages = [stage for stage in declaration.stages if isinstance(stage, ModelStage)]
        union = unite({stage: schemas[stage.name] for stage in stages})
        models = [member.scorer for member in members.values()]
        self.attribute_names = tuple(dict.fromkeys(n for m in models for n in m.attribute_names))
        readable = [*dict.fromkeys(name for model in models for name in model.column_names)]
        outputs = {name: schema.outputs for name, schema in schemas.items()}
        names = RuleNames(declaration, union.schema, outputs, readable, live)
        self.schema = names.schema
        self.router = Router(replace(union, schema=names.schema), schemas, names.meanings)
        self.paces = {name: Pace() for name in members}


class Pipeline:
    def __init__(self, declaration: Declaration, live: Sequence[Input] = ()) -> None:
        self._declaration, self._live = declaration, live
        self._stages = [stage for stage in declaration.stages if isinstance(stage, ModelStage)]
        self.models = tuple(dict.fromkeys((stage.model, stage.version) for stage in self._stages))
        """Each by name and by version or label, where "" lets the server choose."""
        self._plans: dict[tuple[int, ...], _PipelinePlan] = {}

    def bind(self, resolve: Callable[[str, str], Member]) -> "BoundPipeline":
        """Call it once per request: whatever is swapped later, the request keeps these versions."""
        found = {wanted: resolve(*wanted) for wanted in self.models}
        members = {stage.name: found[stage.model, stage.version] for stage in self._stages}
        # A plan keeps its schemas alive, so their ids are not given to others.
        key = tuple([id(member.scorer.schema) for member in found.values()])
        plan = self._plans.get(key)
        if plan is None:
            plan = _PipelinePlan(self._declaration, members, self._live)
            self._plans = dict([*list(self._plans.items())[1 - PLANS :], (key, plan)])
        versions: dict[str, str] = {}
        for (model, _), member in found.items():
            known = versions.setdefault(model, member.version)
            if known != member.version and member.version not in known.split(","):
                versions[model] = f"{known},{member.version}"
        return BoundPipeline(self._declaration, plan, members, versions)


@dataclass(slots=True)
class BoundPipeline:
    _declaration: Declaration
    _plan: _PipelinePlan
    members: Mapping[str, Member]
    """By stage."""
    versions: Mapping[str, str]
    """By model."""

    @property
    def schema(self) -> Schema:
        return self._plan.schema

    @property
    def degrades(self) -> bool:
        """Whether it answers with an earlier stage's order when time is short."""
        return self._declaration.fallback

    @property
    def mixes_rows(self) -> bool:
        """Whether one candidate's score can depend on the others."""
        engines = [member.scorer.engine for member in self.members.values()]
        return any(getattr(engine, "mixes_rows", False) for engine in engines) or any(
            stage.keep or isinstance(stage, CapStage) or uses_of(stage).across
            for stage in self._declaration.stages
        )

    @property
    def stage_names(self) -> tuple[str, ...]:
        """The keys of `Scores.stages`, if no stage is skipped."""
        names = []
        for stage in self._declaration.stages:
            if isinstance(stage, ModelStage):
                outputs = self.members[stage.name].scorer.schema.outputs
                names += [stage.name] if len(outputs) == 1 or stage.output else []
                names += [f"{stage.name}.{output}" for output in outputs if len(outputs) > 1]
            elif isinstance(stage, BlendStage):
                names.append(stage.name)
        return tuple(names)

    @property
    def attribute_names(self) -> tuple[str, ...]:
        return self._plan.attribute_names

    def attributes(self, names: Sequence[str], ids: Ids) -> tuple[Mapping[str, Column], Array]:
        """As `Model.attributes`, from the last stage's model that keeps them all."""
        for member in reversed([*self.members.values()]):
            if all(name in member.scorer.column_names for name in names):
                return member.scorer.attributes(names, ids)
        raise InputError(
            f"no model of the pipeline keeps the item attributes {preview(names)}; "
            "compile one with --attributes"
        )

    def retrieve(self, request: Request, top_k: int | None, output: str | None) -> Request:
        """The request with the ids that the first stage keeps of all its model's items."""
        first, *rest = self._declaration.stages
        if not isinstance(first, ModelStage) or (rest and first.keep is None):
            raise InputError("all_items needs a pipeline whose first stage is a model with a keep")
        part = self._plan.router.for_retrieval(request, first.name)
        count = first.keep or _least(top_k, self._declaration.top_k)
        found = self.members[first.name].scorer.retrieve(part, count, first.output)
        return replace(request, all_items=False, ids=found.ids)

    def evaluate(self, request: Request) -> Scores:
        """A candidate that a stage cut or dropped has the value NaN. `order` is the ranking."""
        scores = self._run(request) if request.rows else Scores(np.empty(0))
        scores.versions = dict(self.versions)
        return scores

    def _run(self, request: Request) -> Scores:
        declaration = self._declaration
        if request.raw and isinstance(declaration.last_scoring, BlendStage):
            raise InputError("the pipeline ends in a blend, which has no raw score; leave raw out")
        request, routes = self._plan.router.route(request)
        key = self.schema.item_key
        values = RuleValues(request, routes.rules, self.attributes, key.column if key else "")
        cascade = Cascade(request, values)
        # An earlier stage must not spend its keep on a removed item, nor list it among the cut.
        for name, member in self.members.items():
            later = name != declaration.stages[0].name and routes.stages[name].stored_items
            if later and (removed := removed_items(member.scorer, request)) is not None:
                cascade.remove(removed[cascade.rows])
        stop = None
        if declaration.fallback and request.deadline is not None:
            stop = stop_time(request.deadline)
        skipped: set[str] = set()
        for stage in declaration.stages:
            if skipped and _needs_scores(stage, skipped):
                skipped.add(stage.name)
            elif isinstance(stage, FilterStage):
                cascade.add_filter(stage)
            elif isinstance(stage, CapStage):
                cascade.add_cap(stage)
            elif isinstance(stage, BlendStage):
                cascade.add_blend(stage)
            elif scores := self._score(stage, cascade, routes.stages[stage.name], stop):
                cascade.add_model(stage, scores)
            else:
                skipped.add(stage.name)
            if stage.keep and not skipped:
                cascade.keep(stage)
        return cascade.finish(_least(request.top_k, declaration.top_k), early=bool(skipped))

    def _score(
        self, stage: ModelStage, cascade: Cascade, columns: StageColumns, stop: float | None
    ) -> Scores | None:
        """None if the stage would not be done by `stop`."""
        model, request, rows = self.members[stage.name].scorer, cascade.request, cascade.rows
        raw = stage.raw or (request.raw and stage is self._declaration.last_scoring)
        part = columns.apply(request, raw)
        if len(rows) < request.rows:
            if stop is None and _cheaper_whole(model, part, len(rows)):
                with suppress(InputError):  # The fault may lie in a candidate that is out.
                    scores = model.evaluate(part)
                    if scores.unscored is None:
                        scores.values = scores.values[rows]
                        return scores
            part = part.take(rows)
        try:
            if not self._declaration.fallback or cascade.leader is None:
                return model.evaluate(part)
            return self._plan.paces[stage.name].evaluate(model, part, stop)
        except InputError as error:
            raise numbered_as(error, rows, part) from None


def read_pipeline(path: Path, live: Sequence[Input] = ()) -> Pipeline:
    """`live` holds the inputs that live features can fill for the pipeline's rules."""
    return Pipeline(read_declaration(path), live)


def _cheaper_whole(model: Model, request: Request, kept: int) -> bool:
    """Small trees score a few dropped candidates sooner than the others' rows can be copied."""
    matrix = request.candidates.matrix
    if model.kind != "trees" or model.tables or matrix is None:
        return False
    copied = kept * matrix.shape[1] * matrix.itemsize
    return bool((request.rows - kept) * model.size < copied * _TREE_BYTES_PER_COPIED_BYTE)


def _needs_scores(stage: Stage, skipped: set[str]) -> bool:
    """After a fall-back, only the filters and caps that read no skipped stage still apply."""
    return isinstance(stage, ScoringStage) or any(n in skipped for n, _ in uses_of(stage).every)


def _least(first: int | None, second: int | None) -> int | None:
    return second if first is None else first if second is None else min(first, second)
