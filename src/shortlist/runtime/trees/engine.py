"""The engine for tree ensembles."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from shortlist.errors import ModelError
from shortlist.inputs.frame import Array
from shortlist.runtime.bundle import Bundle
from shortlist.runtime.engine import Batch, StoredScope
from shortlist.runtime.health import CategorySurvey
from shortlist.runtime.kernels.isa import chosen
from shortlist.runtime.kernels.steps import BLOCK, Program
from shortlist.runtime.structures import has_structure, read_structure
from shortlist.runtime.trees.features import Features, Feed, stored_feeds
from shortlist.runtime.trees.kernel import Kernel
from shortlist.runtime.trees.settings import Transform
from shortlist.runtime.trees.shap.explainer import Explainer
from shortlist.runtime.trees.shap.weighted import WEIGHTED, WeightedForest, validate_weighted
from shortlist.runtime.trees.tables import TABLES, Tables
from shortlist.runtime.trees.transforms import predict
from shortlist.runtime.trees.validation import validate

PLANS = 32
"""How many ways of laying out a request keep their program."""


_Task = Literal["score", "explain"] | StoredScope
"""Scoring, explaining, or encoding the profiles of a scope."""


@dataclass(frozen=True, slots=True)
class _Plan:
    program: Program
    feeds: Sequence[Feed]
    """They give the program's arguments after the result."""


class TreeEngine:
    def __init__(self, bundle: Bundle) -> None:
        self._files, self._inputs = bundle.files, len(bundle.schema.inputs)
        self._tables = tables = read_structure(Tables, bundle.files, TABLES)
        validate(tables, bundle.schema)
        self.kernel = Kernel(tables, chosen())
        self._features = Features(bundle.schema, tables)
        self._outputs, self._untransformed = len(tables.bias), tables.transform == Transform()
        self._plans: dict[Hashable, _Plan] = {}

    def run(self, batch: Batch) -> Array:
        rows, outputs = batch.rows, self._outputs
        scores = self._run("score", batch, np.empty(rows if outputs == 1 else (rows, outputs)))
        if batch.raw or self._untransformed:
            return scores
        return predict(self._tables.transform, scores.reshape(rows, outputs)).reshape(scores.shape)

    def explain(self, batch: Batch) -> Array:
        """SHAP values of the raw scores. The first call prepares the tables that it needs."""
        explainer, features = self._explainer, self._features
        result = self._run(
            "explain", batch, np.zeros((batch.rows, self._outputs, self._inputs + 1))
        )
        linear = features.values(batch).T if features.linear else ()
        explainer.finish(result, dict(zip(features.linear, linear, strict=True)))
        return result[:, 0] if self._outputs == 1 else result

    def survey(self, batch: Batch, index: int) -> CategorySurvey:
        return self._features.survey(batch, index)

    def encode(self, scope: StoredScope, profiles: Batch) -> dict[str, Array]:
        """Numbers are stored as bins. Categories and linear inputs are combined online."""
        features = self._features
        bins = np.zeros((profiles.rows, self._tables.stored[scope][1]), np.uint8)
        tensors = {"bins": self._run(scope, profiles, bins)}
        if coded := features.of_scope(features.coded, scope):
            tensors["keys"] = np.ascontiguousarray(features.keys(profiles, coded).T)
        if linear := features.of_scope(features.linear, scope):
            tensors["values"] = features.values(profiles, linear)
        return tensors

    def kernels(self, rows: int) -> set[str]:
        """Which of "oblivious", "levels", "cursor", "walk" and "linear" so many rows use."""
        return self.kernel.names(rows)

    def describe(self) -> dict[str, str]:
        tables, refusal = self._tables, self._weighted.refusal
        ways = ", ".join(sorted(self.kernels(BLOCK))) or "constant"
        return {
            **tables.notes,
            "prediction": tables.transform.function.replace("_", " "),
            "kernel": f"{self.kernel.isa.name} ({ways})",
            "explanations": f"none, because {refusal}" if refusal else "exact SHAP values",
            "error bound": f"{tables.error_bound:.1e} on a raw score",
        }

    def _run(self, task: _Task, batch: Batch, result: Array) -> Array:
        candidates, context = batch.candidates, batch.context
        key = (
            task,
            batch.binding,
            candidates.matrix is not None and candidates.matrix.dtype.char,
            context.matrix is not None and context.matrix.dtype.char,
            tuple(candidates.others),
            tuple(context.others),
        )
        plan = self._plans.get(key)
        if plan is None:
            if len(self._plans) >= PLANS:
                self._plans = {}
            plan = self._plans[key] = self._plan(task, batch)
        plan.program.run(batch.rows, result, *[feed(batch) for feed in plan.feeds])
        return result

    def _plan(self, task: _Task, batch: Batch) -> _Plan:
        features = self._features
        found = list(features.matrices(batch))
        matrices, matrix_feeds = [layout for layout, _ in found], [feed for _, feed in found]
        if task == "item" or task == "user":
            return _Plan(self.kernel.encoding(task, matrices), matrix_feeds)
        feeds: list[Feed] = [features.keys] * bool(features.coded)
        feeds += [features.values] * bool(features.linear)
        stored = [scope for scope in self._tables.stored if scope in batch.binding.stored]
        for scope in stored:
            feeds += stored_feeds(scope, self._tables.stored[scope][1])
        if task == "score":
            return _Plan(self.kernel.scoring(stored, matrices), feeds + matrix_feeds)
        steps = self.kernel.binning(stored, matrices) + self._explainer.steps
        return _Plan(Program(steps, self._explainer.size), feeds + matrix_feeds)

    @cached_property
    def _weighted(self) -> WeightedForest:
        if not has_structure(self._files, WEIGHTED):
            reason = "its bundle is of format 1, which keeps no training weights; compile it again"
            return WeightedForest(self._tables.bias, refusal=reason)
        return read_structure(WeightedForest, self._files, WEIGHTED)

    @cached_property
    def _explainer(self) -> Explainer:
        if self._weighted.refusal:
            raise ModelError(f"this model cannot be explained: {self._weighted.refusal}")
        validate_weighted(self._weighted, self._tables, self._inputs)
        return Explainer(self._weighted, self.kernel, self._inputs)
