"""A loaded model."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Unpack

import numpy as np

from shortlist.errors import InputError, among, preview
from shortlist.inputs.binding import Binding, bind
from shortlist.inputs.frame import Array, Column
from shortlist.inputs.layout import PerLayout
from shortlist.inputs.request import Arguments, RankArguments, Request, as_call, as_request
from shortlist.results import Ranking, Scores, rank_request, refuse_flags
from shortlist.runtime.bundle import Bundle
from shortlist.runtime.engine import Batch, StoredScope, open_engine
from shortlist.runtime.profiles.encoding import Encoder
from shortlist.runtime.profiles.lookup import Found, find_fresh, find_stored, find_user
from shortlist.runtime.profiles.table import open_tables
from shortlist.schema import Id


class Model:
    """Immutable, and safe to call from several threads. Get one from `shortlist.load`."""

    def __init__(self, bundle: Bundle) -> None:
        self.kind = bundle.kind
        self.schema = bundle.schema
        self.provenance = bundle.provenance
        self.tables = open_tables(bundle)
        self.engine = open_engine(bundle)
        self.size = sum(map(len, bundle.files.values()))
        self.size += sum(table.layout.size for table in self.tables.values())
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
        return rank_request(self.evaluate(call.request), call.request, call.top_k, call.output)

    def evaluate(self, request: Request) -> Scores:
        candidates, context, rows = request.candidates, request.context, request.rows
        if not rows and not candidates.width:
            return Scores(self._blank(0), outputs=self.schema.outputs)
        binding = self._binding(request.layout)
        if not rows:
            return Scores(self._blank(0), outputs=self.schema.outputs)
        if self.tables:
            return self._evaluate_with_profiles(binding.completed(request), binding)
        batch = Batch(rows, binding, candidates, context, None, None, request.raw)
        return Scores(self.engine.run(batch), outputs=self.schema.outputs)

    def verify(self) -> None:
        """Check every byte of the id tables now, instead of when a request first needs it."""
        for table in self.tables.values():
            table.verify()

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

    def _evaluate_with_profiles(self, request: Request, binding: Binding) -> Scores:
        user, items = self._user(request, binding), self._items(request, binding)
        batch = Batch(
            request.rows,
            binding,
            request.candidates,
            request.context,
            items.cached,
            user.cached,
            request.raw,
        )
        unscored = items.unscored
        return Scores(
            self.engine.run(batch) if unscored is None else self._run_without(batch, unscored),
            unscored,
            outputs=self.schema.outputs,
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

    def _run_without(self, batch: Batch, unscored: Array) -> Array:
        kept = np.flatnonzero(~unscored)
        if not len(kept):
            return self._blank(len(unscored))
        batch.rows, batch.candidates = len(kept), batch.candidates.take(kept)
        with among(kept, batch.binding.context):
            scores = self.engine.run(batch)
        values = self._blank(len(unscored), scores.dtype)
        values[kept] = scores
        return values

    def _blank(self, rows: int, dtype: Any = np.float64) -> Array:
        outputs = len(self.schema.outputs)
        shape = (rows, outputs) if outputs > 1 else (rows,)
        return np.full(shape, np.nan, np.promote_types(dtype, np.float32))
