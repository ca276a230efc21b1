"""Hands a batch's requests to the model, and puts the scores back in the order of the rows."""

from dataclasses import dataclass, replace

import numpy as np

from shortlist.batch.requests import among, requests
from shortlist.batch.wiring import Wiring
from shortlist.errors import InputError, preview
from shortlist.inputs.frame import Array, Arrow
from shortlist.inputs.ids import ids_at
from shortlist.inputs.request import Request
from shortlist.runtime.model import Model
from shortlist.runtime.profiles.lookup import find_user


def mixes_rows(model: Model) -> bool:
    """Whether a candidate's score depends on the others in its request."""
    return bool(getattr(model.engine, "mixes_rows", False))


@dataclass(frozen=True)
class RowScorer:
    model: Model
    wiring: Wiring
    raw: bool = False
    allow_unknown: bool = False
    """Gives NaN for an id without a profile, instead of refusing it."""

    def __call__(self, data: Arrow, groups: Arrow | None = None) -> Array:
        """A row of scores for each row. No request holds rows of two `groups`."""
        values = np.full((data.num_rows, len(self.model.schema.outputs)), np.nan)
        if not data.num_rows:
            return values
        for rows, request in requests(self.wiring, data, groups):
            with among(rows):
                values[rows] = self._evaluate(replace(request, raw=self.raw))
        return values

    def _evaluate(self, request: Request) -> Array:
        if self._is_stranger(request):
            return np.full((request.rows, len(self.model.schema.outputs)), np.nan)
        scores = self.model.evaluate(request)
        if scores.unscored is not None and not self.allow_unknown:
            rows = np.flatnonzero(scores.unscored)[:1]
            raise _unknown("item", ids_at(request.ids, rows), int(rows[0]), self.wiring.item)
        return scores.values.reshape(request.rows, -1).astype(np.float64, copy=False)

    def _is_stranger(self, request: Request) -> bool:
        if request.user is None or not self.wiring.stored_user:
            return False
        try:
            find_user(self.model.tables["user"], request.user)
        except InputError:
            if not self.allow_unknown:
                raise _unknown("user", [request.user], 0, self.wiring.user) from None
            return True
        return False


def _unknown(scope: str, ids: list[int | str], row: int, column: str | None) -> InputError:
    advice = "add it with `shortlist update`, or leave its score empty with --allow-unknown"
    return InputError(f"no profile for the {scope} {preview(ids)}; {advice}", row, column)
