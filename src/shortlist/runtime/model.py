"""A loaded model."""

from collections.abc import Callable, Sequence
from functools import partial
from math import isnan
from typing import Any, Unpack, cast

import numpy as np

from shortlist.errors import InputError, among, preview
from shortlist.inputs.binding import Binding, bind
from shortlist.inputs.frame import Array, Column
from shortlist.inputs.layout import PerLayout
from shortlist.inputs.request import Arguments, RankArguments, Request, as_call, as_request
from shortlist.results import (
    NAN_SCORE,
    Ranking,
    Scores,
    add_contributions,
    rank_request,
    refuse_flags,
)
from shortlist.runtime.bundle import Bundle
from shortlist.runtime.engine import Batch, ExplainingEngine, StoredScope
from shortlist.runtime.kinds import open_engine
from shortlist.runtime.profiles.encoding import Encoder
from shortlist.runtime.profiles.lookup import Found, find_fresh, find_stored, find_user
from shortlist.runtime.profiles.table import open_tables
from shortlist.schema import Id

_Work = Callable[[Batch], Array]


class Model:
    """Immutable, and safe to call from several threads. Get one from `shortlist.load`."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self.kind = bundle.kind
        self.schema = bundle.schema
        self.provenance = bundle.provenance
        self.tables = open_tables(bundle)
        self.engine = open_engine(bundle)
        self.size = sum(map(len, bundle.files.values()))
        self.size += sum(table.layout.size for table in self.tables.values())
        self.size += sum(array.values.nbytes for array in bundle.arrays.values())
        items = self.tables.get("item")
        self.attribute_names = () if items is None else tuple(items.attributes.arrays)
        key = self.schema.item_key
        self._encode_items = Encoder(self.engine, self.schema, "item", key.column) if key else None
        # Not a cached method: a cycle through self would keep a retired model in memory.
        self._binding = PerLayout(partial(bind, self.schema))

    def score(self, candidates: Any = None, **arguments: Unpack[Arguments]) -> Array:
        """Scores in input order: shape (n,) for one output and (n, k) for several."""
        request = as_request(candidates, **arguments)
        scores = self.evaluate(request)
        values = scores.whole(request.ids)
        refuse_flags(scores.flags)
        return values

    def rank(self, candidates: Any = None, **arguments: Unpack[RankArguments]) -> Ranking:
        """The best `top_k` candidates by `output`, which must be named if there are several."""
        call = as_call("", candidates, "", arguments)
        request = call.request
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

    def verify(self) -> None:
        """Check every byte of the id tables now, instead of when a request first needs it."""
        for table in self.tables.values():
            table.verify()
        for array in self.bundle.arrays.values():
            array.check_all()

    def sample_ids(self, scope: StoredScope, count: int) -> tuple[Id, ...]:
        """Up to `count` ids that have a profile, spread over the table."""
        return self.tables[scope].sample_ids(count) if scope in self.tables else ()

    def attributes(self, names: Sequence[str], ids: Column) -> tuple[dict[str, Array], Array]:
        """Item columns that the bundle keeps, and which ids it has. The other rows are zeros."""
        unknown = [name for name in names if name not in self.attribute_names]
        if unknown or "item" not in self.tables:
            raise InputError(
                f"the model keeps no item attribute {preview(unknown)}, only "
                f"{preview(self.attribute_names, 20) or 'none'}; compile it with --attributes"
            )
        return self.tables["item"].attributes_of(names, ids)

    def _run(self, work: _Work, request: Request, cell: tuple[int, ...]) -> Scores:
        """`work` gives an array of shape `cell` for each candidate and output."""
        rows, outputs = request.rows, self.schema.outputs
        if not rows and not request.candidates.width:
            return Scores(self._blank(0, cell), outputs=outputs)
        binding = self._binding(request.layout)
        if not rows:
            return Scores(self._blank(0, cell), outputs=outputs)
        if not self.tables:
            batch = Batch(
                rows, binding, request.candidates, request.context, None, None, request.raw
            )
            return Scores(work(batch), outputs=outputs)
        request = binding.completed(request)
        user, items = self._user(request, binding), self._items(request, binding)
        frames, unscored = (request.candidates, request.context), items.unscored
        batch = Batch(rows, binding, *frames, items.cached, user.cached, request.raw)
        return Scores(
            work(batch) if unscored is None else self._run_without(work, batch, unscored, cell),
            unscored,
            outputs=outputs,
            fresh=user.fresh + items.fresh,
            unknown=user.unknown + items.unknown,
        )

    def _user(self, request: Request, binding: Binding) -> Found:
        if request.user is None or "user" not in binding.stored:
            return Found(None, fresh=int("user" in self.tables))
        return find_user(self.tables["user"], request.user)

    def _items(self, request: Request, binding: Binding) -> Found:
        items = request.items
        if self._encode_items is None:
            return Found(None)
        if "item" not in binding.stored:
            if items is not None and items.rows:
                raise InputError("found item profiles both as columns and in items; keep one")
            return Found(None, fresh=request.rows)
        if items is None or not items.rows:
            return find_stored(self.tables["item"], request.ids)
        return find_fresh(self.tables["item"], request.ids, items, self._encode_items)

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
    missing = np.isnan(scores.values).reshape(len(scores.values), -1).any(axis=1)
    if scores.unscored is None or (missing != scores.unscored).any():
        scores.values[missing] = np.nan
        scores.unscored, scores.flags = missing, (*scores.flags, NAN_SCORE)
