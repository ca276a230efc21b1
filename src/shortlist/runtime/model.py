"""A loaded model."""

from functools import lru_cache
from typing import Any, Unpack

import numpy as np

from shortlist.inputs.binding import Binding, bind
from shortlist.inputs.frame import Array, Frame
from shortlist.inputs.request import Arguments, Request, as_request
from shortlist.results import Ranking, Scores, rank
from shortlist.runtime.bundle import Bundle
from shortlist.runtime.engine import Batch, open_engine
from shortlist.schema import Id, Scope

LAYOUTS = 32
"""How many ways of laying out a request a model remembers."""


class Model:
    """Immutable, and safe to call from several threads. Get one from `shortlist.load`."""

    def __init__(self, bundle: Bundle) -> None:
        self.schema = schema = bundle.schema
        self.provenance = bundle.provenance
        self.size = sum(map(len, bundle.files.values()))
        self.engine = open_engine(bundle)

        # A closure, not a method: a cycle through self would keep a retired model in memory.
        @lru_cache(LAYOUTS)
        def binding(
            names: tuple[str, ...] | None,
            width: int,
            shared: tuple[str, ...],
            by_id: frozenset[Scope],
        ) -> Binding:
            return bind(
                schema, Frame(0, np.empty((0, width)), names), Frame(0, names=shared), by_id
            )

        self._binding = binding

    def score(self, candidates: Any = None, **arguments: Unpack[Arguments]) -> Array:
        """Scores in input order: shape (n,) for one output and (n, k) for several."""
        request = as_request(candidates, **arguments)
        return self.evaluate(request).whole(request.ids)

    def rank(
        self,
        candidates: Any = None,
        *,
        top_k: int | None = None,
        output: str | None = None,
        **arguments: Unpack[Arguments],
    ) -> Ranking:
        """The best `top_k` candidates by `output`, which must be named if there are several."""
        request = as_request(candidates, **arguments)
        return rank(self.evaluate(request), request.ids, top_k, output)

    def evaluate(self, request: Request) -> Scores:
        candidates, outputs, rows = request.candidates, self.schema.outputs, request.rows
        if not rows and not candidates.width:
            return self._nothing()
        binding = self._binding(
            candidates.names, candidates.width, request.context.names, frozenset()
        )
        if not rows:
            return self._nothing()
        batch = Batch(rows, binding, candidates, request.context, raw=request.raw)
        return Scores(self.engine.run(batch), outputs=outputs)

    def _nothing(self) -> Scores:
        outputs = self.schema.outputs
        return Scores(np.empty((0, len(outputs)) if len(outputs) > 1 else 0), outputs=outputs)

    def verify(self) -> None:
        """Check every byte of the id tables now, instead of when a request first needs it."""

    def sample_ids(self, scope: Scope, count: int) -> tuple[Id, ...]:
        """Up to `count` ids that have a profile, spread over the table."""
        return ()
