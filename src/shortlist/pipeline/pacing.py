"""Runs a stage only as long as it can finish before the deadline.

A running model cannot be interrupted. So when time may be short the stage is scored in growing
slices, whose speed shows early whether the rest will fit. Because it measures instead of trusting
the past, one slow call cannot keep later ones falling back. A model that compares the candidates
with each other cannot be sliced: it runs in one piece, or not at all.
"""

import time
from math import inf

import numpy as np

from shortlist.errors import InputError
from shortlist.inputs.frame import Array
from shortlist.inputs.request import Request
from shortlist.pipeline.routing import numbered_as
from shortlist.results import Scores
from shortlist.runtime.model import Model

FIRST_SLICE = 16
GROWTH = 4
HEADROOM = 3
"""A stage runs in one piece if it has this many times the time that it last needed."""
TRUST = 100
"""A stage that seems too slow even to start is tried again after this many times its last run."""


def stop_time(deadline: float) -> float:
    """When scoring must end for the reply to arrive by the deadline."""
    return deadline - 0.002 - 0.1 * max(deadline - time.monotonic(), 0)


class Pace:
    """The speed of one stage. Threads may race to update it, since any of their figures will do."""

    def __init__(self) -> None:
        self._seconds_per_row, self._trusted_until = inf, -inf

    def evaluate(self, model: Model, request: Request, stop: float | None) -> Scores | None:
        """None if it would not be done by `stop`."""
        if not request.rows:
            return model.evaluate(request)
        now = time.monotonic()
        if stop is None or self._seconds_per_row * request.rows * HEADROOM < stop - now:
            return self._timed(model, request)[0]
        in_one_piece = getattr(model.engine, "mixes_rows", False)
        smallest = self._seconds_per_row * (request.rows if in_one_piece else 1)
        if stop <= now or (smallest > stop - now and now < self._trusted_until):
            return None
        if in_one_piece:
            return self._timed(model, request)[0]
        affordable = (stop - now) / GROWTH / max(self._seconds_per_row, 1e-9)
        return self._in_slices(model, request, stop, int(np.clip(affordable, 1, FIRST_SLICE)))

    def _in_slices(self, model: Model, request: Request, stop: float, size: int) -> Scores | None:
        parts: list[Scores] = []
        rows, done, took, needed = request.rows, 0, 0.0, 0.0
        while done < rows:
            left = stop - time.monotonic()
            # A quick slice is mostly the fixed cost of a call, and says little about the rest.
            if left <= 0 or (needed > left and took * GROWTH**2 > left):
                return None
            part = np.arange(done, min(done + size, rows))
            try:
                scores, took = self._timed(model, request.take(part))
            except InputError as error:
                raise numbered_as(error, part, request) from None
            parts.append(scores)
            done, size = done + len(part), size * GROWTH
            needed = took / len(part) * (rows - done)
        return _joined(parts)

    def _timed(self, model: Model, request: Request) -> tuple[Scores, float]:
        start = time.monotonic()
        scores = model.evaluate(request)
        took = time.monotonic() - start
        self._seconds_per_row, self._trusted_until = took / request.rows, start + TRUST * took
        return scores, took


def _joined(parts: list[Scores]) -> Scores:
    def marks(name: str) -> Array | None:
        found = [getattr(part, name) for part in parts]
        if all(mask is None for mask in found):
            return None
        pairs = zip(parts, found, strict=True)
        return np.concatenate([np.zeros(len(p.values), bool) if m is None else m for p, m in pairs])

    return Scores(
        np.concatenate([part.values for part in parts]),
        marks("unscored"),
        omitted=marks("omitted"),
        outputs=parts[0].outputs,
        flags=tuple(flag for part in parts for flag in part.flags),
        fresh=sum(part.fresh for part in parts),
        unknown=sum(part.unknown for part in parts),
    )
