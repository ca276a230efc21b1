"""The engine for tree ensembles."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from shortlist.inputs.frame import Array
from shortlist.runtime.bundle import Bundle
from shortlist.runtime.engine import Batch, StoredScope
from shortlist.runtime.kernels.isa import chosen
from shortlist.runtime.kernels.steps import BLOCK, Program
from shortlist.runtime.trees.features import Features, Feed, stored_feeds
from shortlist.runtime.trees.kernel import Kernel
from shortlist.runtime.trees.settings import Transform
from shortlist.runtime.trees.tables import read_tables
from shortlist.runtime.trees.transforms import predict
from shortlist.runtime.trees.validation import validate

PLANS = 32
"""How many ways of laying out a request keep their program."""


_Task = Literal["score"] | StoredScope
"""Scoring, or encoding the profiles of a scope."""


@dataclass(frozen=True, slots=True)
class _Plan:
    program: Program
    feeds: Sequence[Feed]
    """They give the program's arguments after the result."""


class TreeEngine:
    def __init__(self, bundle: Bundle) -> None:
        self._tables = tables = read_tables(bundle.files)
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
        tables = self._tables
        ways = ", ".join(sorted(self.kernels(BLOCK))) or "constant"
        return {
            **tables.notes,
            "prediction": tables.transform.function.replace("_", " "),
            "kernel": f"{self.kernel.isa.name} ({ways})",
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
        if task != "score":
            return _Plan(self.kernel.encoding(task, matrices), matrix_feeds)
        feeds: list[Feed] = [features.keys] * bool(features.coded)
        feeds += [features.values] * bool(features.linear)
        stored = [scope for scope in self._tables.stored if scope in batch.binding.stored]
        for scope in stored:
            feeds += stored_feeds(scope, self._tables.stored[scope][1])
        return _Plan(self.kernel.scoring(stored, matrices), feeds + matrix_feeds)
