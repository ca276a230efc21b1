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
from shortlist.runtime.kernels.steps import BLOCK, Program, in_blocks
from shortlist.runtime.structures import has_structure, read_structure
from shortlist.runtime.trees.features import Features, Feed, stored_feeds
from shortlist.runtime.trees.kernel import Kernel
from shortlist.runtime.trees.settings import Transform
from shortlist.runtime.trees.shap.explainer import ShapProgram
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
        self._matrix_programs: dict[Hashable, Program] = {}
        self._plans: dict[Hashable, _Plan] = {}

    def run(self, batch: Batch) -> Array:
        rows, outputs = batch.rows, self._outputs
        scores = self._run("score", batch, np.empty(rows if outputs == 1 else (rows, outputs)))
        return scores if batch.raw or self._untransformed else self._predicted(scores)

    def score_matrix(self, matrix: Array) -> Array | None:
        """What `run` gives for a bare matrix of every input, or None if it must go through `run`.

        After a kernel, Python runs from cold caches, so the usual way is a sixth of such a call.
        """
        program = self._matrix_programs.get((matrix.dtype, matrix.shape[1:]))
        if program is None or not (rows := len(matrix)):
            return None
        scores = np.empty(rows if self._outputs == 1 else (rows, self._outputs))
        program.run(rows, scores, matrix)
        return scores if self._untransformed else self._predicted(scores)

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
        """The ways in which so many rows find their leaves, such as "cursor" or "walk"."""
        return self.kernel.names(rows)

    def describe(self) -> dict[str, str]:
        tables, refusal = self._tables, self._weighted.refusal
        ways = ", ".join(sorted(self.kernels(BLOCK) | self.kernel.sliced_names())) or "constant"
        return {
            **tables.notes,
            "prediction": tables.transform.function.replace("_", " "),
            "kernel": f"{self.kernel.isa.name} ({ways})",
            "explanations": f"none, because {refusal}" if refusal else "exact SHAP values",
            "error bound": f"{tables.error_bound:.1e} on a raw score",
        }

    def _predicted(self, raw: Array) -> Array:
        return predict(self._tables.transform, raw.reshape(len(raw), -1)).reshape(raw.shape)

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
            if task == "score" and self._is_bare_matrix(batch, plan):
                assert candidates.matrix is not None
                self._matrix_programs[candidates.matrix.dtype, (self._inputs,)] = plan.program
        plan.program.run(batch.rows, result, *[feed(batch) for feed in plan.feeds])
        return result

    def _plan(self, task: _Task, batch: Batch) -> _Plan:
        features = self._features
        found = list(features.matrices(batch))
        matrices, matrix_feeds = [layout for layout, _ in found], [feed for _, feed in found]
        if task == "item" or task == "user":
            return _Plan(self.kernel.encoding(task, matrices), matrix_feeds)
        feeds: list[Feed] = [features.keys] * bool(features.coded)
        feeds += [features.values_feed(batch)] if features.linear else []
        stored = [scope for scope in self._tables.stored if scope in batch.binding.stored]
        for scope in stored:
            feeds += stored_feeds(scope, self._tables.stored[scope][1])
        if task == "score":
            return _Plan(self.kernel.scoring(stored, matrices), feeds + matrix_feeds)
        steps = self.kernel.binning(stored, matrices) + self._explainer.steps
        return _Plan(Program([in_blocks(steps)], self._explainer.size), feeds + matrix_feeds)

    def _is_bare_matrix(self, batch: Batch, plan: _Plan) -> bool:
        """Whether the program takes only a matrix of every input as it is, and never gives NaN."""
        matrix, tables = batch.candidates.matrix, self._tables
        return (
            batch.candidates.names is None
            and matrix is not None
            and matrix.dtype.char in "fd"
            and matrix.shape[1] == self._inputs
            and len(plan.feeds) == 1
            and not (tables.codings or tables.linear_inputs)
            and bool(np.isfinite(tables.bias).all())
        )

    @cached_property
    def _weighted(self) -> WeightedForest:
        if not has_structure(self._files, WEIGHTED):
            reason = "its bundle is of format 1, which keeps no training weights; compile it again"
            return WeightedForest(self._tables.bias, refusal=reason)
        return read_structure(WeightedForest, self._files, WEIGHTED)

    @cached_property
    def _explainer(self) -> ShapProgram:
        if self._weighted.refusal:
            raise ModelError(f"this model cannot be explained: {self._weighted.refusal}")
        validate_weighted(self._weighted, self._tables, self._inputs)
        return ShapProgram(self._weighted, self.kernel, self._inputs)
