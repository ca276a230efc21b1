"""A declared pipeline, and the scorer that it becomes with one version of each of its models."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shortlist.errors import InputError, ModelError, preview
from shortlist.inputs.frame import Array, Column
from shortlist.inputs.request import Request
from shortlist.pipeline.cascade import Cascade
from shortlist.pipeline.declaration import (
    BlendStage,
    Declaration,
    ModelStage,
    read_declaration,
)
from shortlist.pipeline.pacing import Pace, stop_time
from shortlist.pipeline.routing import Router, numbered_as
from shortlist.pipeline.union import unite
from shortlist.results import Scores
from shortlist.runtime.model import Model
from shortlist.schema import Schema

PLANS = 16
"""How many combinations of versions a pipeline remembers."""


@dataclass(frozen=True)
class Member:
    version: str
    scorer: Model


class _Plan:
    """What follows from the models' schemas. It holds no model, so it keeps none in memory."""

    def __init__(self, declaration: Declaration, models: Mapping[ModelStage, Schema]) -> None:
        _check_outputs(declaration, models)
        union = unite(models)
        self.schema = union.schema
        self.router = Router(union, {stage.name: schema for stage, schema in models.items()})
        self.paces = {stage.name: Pace() for stage in models}


class Pipeline:
    def __init__(self, declaration: Declaration) -> None:
        self._declaration = declaration
        self._stages = [stage for stage in declaration.stages if isinstance(stage, ModelStage)]
        self.models = tuple(dict.fromkeys((stage.model, stage.version) for stage in self._stages))
        """Each by name and by version or label, where "" lets the server choose."""
        self._plans: dict[tuple[int, ...], _Plan] = {}

    def bind(self, resolve: Callable[[str, str], Member]) -> "BoundPipeline":
        """Call it once per request: whatever is swapped later, the request keeps these versions."""
        found = {wanted: resolve(*wanted) for wanted in self.models}
        members = {stage.name: found[stage.model, stage.version] for stage in self._stages}
        # A plan keeps its schemas alive, so their ids are not given to others.
        key = tuple(id(member.scorer.schema) for member in found.values())
        plan = self._plans.get(key)
        if plan is None:
            schemas = {stage: members[stage.name].scorer.schema for stage in self._stages}
            plan = _Plan(self._declaration, schemas)
            self._plans = dict([*list(self._plans.items())[1 - PLANS :], (key, plan)])
        versions: dict[str, str] = {}
        for (model, _), member in found.items():
            known = versions.setdefault(model, member.version)
            if member.version not in known.split(","):
                versions[model] = f"{known},{member.version}"
        return BoundPipeline(self._declaration, plan, members, versions)


@dataclass(slots=True)
class BoundPipeline:
    _declaration: Declaration
    _plan: _Plan
    members: Mapping[str, Member]
    """By stage."""
    versions: Mapping[str, str]
    """By model."""

    @property
    def schema(self) -> Schema:
        return self._plan.schema

    @property
    def attribute_names(self) -> tuple[str, ...]:
        members = self.members.values()
        return tuple(dict.fromkeys(name for m in members for name in m.scorer.attribute_names))

    def attributes(self, names: Sequence[str], ids: Column) -> tuple[dict[str, Array], Array]:
        """As `Model.attributes`, from the last stage's model that keeps them all."""
        models = [member.scorer for member in self.members.values()][::-1]
        keeper = next((m for m in models if set(names) <= set(m.attribute_names)), models[0])
        return keeper.attributes(names, ids)

    def evaluate(self, request: Request) -> Scores:
        """A candidate that a cut dropped has the value NaN, and its place in `order`."""
        scores = self._run(request) if request.rows else Scores(np.empty(0))
        scores.versions = dict(self.versions)
        return scores

    def _run(self, request: Request) -> Scores:
        declaration, last = self._declaration, self._declaration.stages[-1]
        if request.raw and isinstance(last, BlendStage):
            raise InputError("the pipeline ends in a blend, which has no raw score; leave raw out")
        request, routes = self._plan.router.route(request)
        stop = None
        if declaration.fallback and request.deadline is not None:
            stop = stop_time(request.deadline)
        cascade = Cascade(request)
        for stage in declaration.stages:
            if isinstance(stage, BlendStage):
                cascade.add_blend(stage)
                continue
            scorer = self.members[stage.name].scorer
            raw = stage.raw or (request.raw and stage is last)
            part = routes[stage.name].apply(cascade.request, raw)
            with numbered_as(cascade.rows, part):
                if stop is None or cascade.leader is None:
                    scores: Scores | None = scorer.evaluate(part)
                else:
                    scores = self._plan.paces[stage.name].evaluate(scorer, part, stop)
            if scores is None:
                return cascade.finish(declaration.top_k, request.stages, early=True)
            cascade.add_model(stage, scores)
        return cascade.finish(declaration.top_k, request.stages)


def read_pipeline(path: Path) -> Pipeline:
    return Pipeline(read_declaration(path))


def _check_outputs(declaration: Declaration, models: Mapping[ModelStage, Schema]) -> None:
    """Every output that the pipeline uses exists, and every stage that must rank has one score."""
    outputs = {stage.name: schema.outputs for stage, schema in models.items()}
    undecided = {s.name for s in models if s.output is None and len(outputs[s.name]) > 1}
    for stage in declaration.stages:
        if isinstance(stage, BlendStage):
            used = set(stage.blend.references)
        elif stage.output is not None or stage.keep or stage is declaration.stages[-1]:
            used = {(stage.name, stage.output)}
        else:
            continue
        for name, output in sorted(used, key=str):
            known = outputs.get(name, ())
            if name in undecided if output is None else output not in known:
                raise ModelError(
                    f"stage {stage.name!r}: expected one of the outputs of {name!r} "
                    f"({preview(known, 20) or 'a blend has none'}), found {output or 'none named'}"
                )
