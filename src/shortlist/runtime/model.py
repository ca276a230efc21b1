"""A loaded model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import isnan
from typing import Any, Unpack, cast

import numpy as np

from shortlist.errors import InputError, among, preview
from shortlist.inputs.binding import Binding, bind
from shortlist.inputs.frame import Array, Column
from shortlist.inputs.ids import Ids
from shortlist.inputs.layout import PerLayout
from shortlist.inputs.request import Arguments, RankArguments, Request, as_call, as_request
from shortlist.results import (
    NAN_SCORE,
    Ranking,
    Scores,
    add_contributions,
    output_values,
    rank_request,
    refuse_flags,
)
from shortlist.runtime.bundle import Bundle
from shortlist.runtime.engine import Batch, Cached, ExplainingEngine, StoredScope
from shortlist.runtime.health import InputCounts, InputHealth
from shortlist.runtime.kinds import open_engine
from shortlist.runtime.profiles.lookup import Found, find_fresh, find_stored, find_user
from shortlist.runtime.profiles.retrieval import retrieve
from shortlist.runtime.profiles.table import open_tables
from shortlist.schema import Id

_Work = Callable[[Batch], Array]
_NOT_STORED, _SENT = Found(None), Found(None, fresh=1)


class Model:
    """Safe to call from several threads. Get one from `shortlist.load`."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self.kind = bundle.kind
        self.schema = bundle.schema
        self.provenance = bundle.provenance
        self.engine = open_engine(bundle)
        self._score_matrix = getattr(self.engine, "score_matrix", None)
        self.health = InputHealth(bundle, self.engine)
        self.tables = open_tables(bundle, self.engine)
        self.size = sum(map(len, bundle.files.values()))
        self.size += sum(table.size for table in self.tables.values())
        self.size += sum(array.values.nbytes for array in bundle.arrays.values())
        self._users, self._items = self.tables.get("user"), self.tables.get("item")
        items = self._items
        self.attribute_names = () if items is None else tuple(items.attribute_names)
        """The item columns that were compiled in as attributes."""
        self.column_names = () if items is None else tuple(items.column_names)
        """All that `attributes` can give: those, and the inputs that the item table keeps."""
        self.await_changes: Callable[[], tuple[str, ...]] = tuple
        """A server's way to bring the tables up to date before a lookup. It gives the flags."""
        # Not a cached method: a cycle through self would keep a retired model in memory.
        self._binding = PerLayout(partial(bind, self.schema))

    def score(self, candidates: Any = None, **arguments: Unpack[Arguments]) -> Array:
        """Scores in input order: shape (n,) for one output and (n, k) for several."""
        bare = type(candidates) is np.ndarray and not arguments
        if bare and self._score_matrix and (found := self._score_matrix(candidates)) is not None:
            return found  # type: ignore[no-any-return]
        request = as_request(candidates, **arguments)
        scores = self.evaluate(request)
        values = scores.whole(request.ids)
        refuse_flags(scores.flags)
        return values

    def rank(self, candidates: Any = None, **arguments: Unpack[RankArguments]) -> Ranking:
        """The best `top_k` candidates by `output`, which must be named if there are several."""
        call = as_call("", candidates, "", arguments)
        request = call.request
        if request.all_items:
            request = self.retrieve(request, call.top_k, call.output)
        ranking = rank_request(self.evaluate(request), request, call.top_k, call.output)
        if request.explain:
            add_contributions(ranking, self, request)
        return ranking

    def explain(self, candidates: Any = None, **arguments: Unpack[Arguments]) -> Array:
        """What each input adds to each raw score, as SHAP values in the order of the schema.

        The shape is (n, inputs + 1), or (n, k, inputs + 1) for several outputs. The last column
        is the expected value, so a row adds up to the raw score.
        """
        return self.contributions(as_request(candidates, **arguments))

    def evaluate(self, request: Request) -> Scores:
        scores = self._run(self.engine.run, request, ())
        values = scores.values
        # argmin stops at a NaN, and costs less than any other way to find one.
        if values.size and isnan(values.item(values.argmin())):
            _flag_nan(scores)
        return scores

    def contributions(self, request: Request) -> Array:
        if not hasattr(self.engine, "explain"):
            raise InputError(
                f"only tree ensembles can be explained, and this model is of the kind {self.kind!r}"
            )
        explain = cast(ExplainingEngine, self.engine).explain
        return self._run(explain, request, (len(self.schema.inputs) + 1,)).whole(request.ids)

    def retrieve(self, request: Request, top_k: int | None, output: str | None) -> Request:
        """An `all_items` request as an ordinary one for the best items, and those that it pins."""
        if self._items is None:
            raise InputError("all_items needs a table of items; compile the model with --items")
        try:
            binding = self._binding(request.layout)
        except InputError as error:
            reason = (
                f"all_items takes only the user, the context and stored items: "
                f"{error.reason.partition('; found the columns')[0]}; give the others in context, "
                "or use this model in a later stage of a pipeline"
            )
            raise InputError(reason, error.row, error.column) from None
        if "item" not in binding.stored:
            raise InputError("all_items ranks the stored items; take their inputs out of context")
        self.await_changes()
        shared = binding.completed(request)
        user = self._find_user(shared, binding).cached

        def score(items: Cached, raw: bool) -> Array:
            given = shared.candidates, shared.context, items, user
            values = self.engine.run(Batch(len(items.rows), binding, *given, raw, request.deadline))
            return output_values(values, self.schema.outputs, output)

        ids = retrieve(self._items, score, request, top_k)
        return replace(request, ids=ids, all_items=False)

    def input_counts(self, request: Request) -> InputCounts:
        """What is missing, unknown or out of range among the values that a request brings."""
        binding = self._binding(request.layout)
        request = binding.completed(request)
        return self.health.count(Batch(request.rows, binding, request.candidates, request.context))

    def verify(self) -> None:
        """Check every byte of the mapped files now, instead of when a request first needs it."""
        for table in self.tables.values():
            table.verify()
        for array in self.bundle.arrays.values():
            array.check_all()

    def sample_ids(self, scope: StoredScope, count: int) -> tuple[Id, ...]:
        """Up to `count` ids that have a profile, spread over the table."""
        return self.tables[scope].sample_ids(count) if scope in self.tables else ()

    def attributes(self, names: Sequence[str], ids: Ids) -> tuple[dict[str, Column], Array]:
        """Some of `column_names`, and which ids have a profile.

        Numbers are an array with zeros for the other ids, and text is Arrow with nulls for them.
        """
        unknown = [name for name in names if name not in self.column_names]
        if unknown or self._items is None:
            raise InputError(
                f"the model keeps no item attribute {preview(unknown)}, only "
                f"{preview(self.column_names, 20) or 'none'}; compile it with --attributes"
            )
        self.await_changes()
        return self._items.columns(names, ids)

    def _run(self, work: _Work, request: Request, cell: tuple[int, ...]) -> Scores:
        """`work` gives an array of shape `cell` for each candidate and output."""
        rows, outputs = request.rows, self.schema.outputs
        if not rows and not request.candidates.width:
            return Scores(self._blank(0, cell), outputs=outputs)
        binding = self._binding(request.layout)
        if not rows:
            return Scores(self._blank(0, cell), outputs=outputs)
        request = binding.completed(request)
        frames = request.candidates, request.context
        batch = Batch(rows, binding, *frames, None, None, request.raw, request.deadline)
        if not self.tables:
            return Scores(work(batch), outputs=outputs)
        flags = self.await_changes()
        user, items = self._find_user(request, binding), self._find_items(request, binding)
        batch.item, batch.user, unscored = items.cached, user.cached, items.unscored
        return Scores(
            work(batch) if unscored is None else self._run_without(work, batch, unscored, cell),
            unscored,
            None,
            items.removed,
            outputs=outputs,
            flags=flags + (items.flags or user.flags),
            fresh=user.fresh + items.fresh,
            unknown=user.unknown + items.unknown,
        )

    def _find_user(self, request: Request, binding: Binding) -> Found:
        if self._users is None:
            return _NOT_STORED
        if request.user is None or "user" not in binding.stored:
            return _SENT
        return find_user(self._users, request.user)

    def _find_items(self, request: Request, binding: Binding) -> Found:
        table, items = self._items, request.items
        if table is None:
            return _NOT_STORED
        if "item" not in binding.stored:
            if items is not None and items.rows:
                raise InputError("found item profiles both as columns and in items; keep one")
            return Found(None, fresh=request.rows)
        if items is None or not items.rows:
            return find_stored(table, request.ids)
        return find_fresh(table, request.ids, items)

    def _run_without(
        self, work: _Work, batch: Batch, unscored: Array, cell: tuple[int, ...]
    ) -> Array:
        kept = np.flatnonzero(~unscored)
        if not len(kept):
            return self._blank(len(unscored), cell)
        batch.rows, batch.candidates = len(kept), batch.candidates.take(kept)
        with among(kept, batch.binding.context):
            scores = work(batch)
        values = self._blank(len(unscored), cell, scores.dtype)
        values[kept] = scores
        return values

    def _blank(self, rows: int, cell: tuple[int, ...], dtype: Any = np.float64) -> Array:
        outputs = len(self.schema.outputs)
        shape = (rows, outputs) if outputs > 1 else (rows,)
        return np.full(shape + cell, np.nan, np.promote_types(dtype, np.float32))


def _flag_nan(scores: Scores) -> None:
    """A candidate for which the model gave NaN, in any output, is unscored."""
    missing = np.isnan(scores.values.reshape(len(scores.values), -1).min(axis=1))
    if scores.unscored is None or (missing != scores.unscored).any():
        scores.values[missing] = np.nan
        scores.unscored, scores.flags = missing, (*scores.flags, NAN_SCORE)
