"""Runs a stage only as long as it can finish before the deadline.

A running model cannot be interrupted. So when time may be short the stage is scored in growing
slices, whose speed shows early whether the rest will fit. Because it measures instead of trusting
the past, one slow call cannot keep later ones falling back.
"""

import time
from math import inf

import numpy as np

from shortlist.inputs.request import Request
from shortlist.pipeline.routing import numbered_as
from shortlist.results import Scorer, Scores

FIRST_SLICE = 16
GROWTH = 4
HEADROOM = 3
"""A stage runs in one piece if it has this many times the time that it last needed."""


def stop_time(deadline: float) -> float:
    """When scoring must end for the reply to arrive by the deadline."""
    return deadline - 0.002 - 0.1 * max(deadline - time.monotonic(), 0)


class Pace:
    """The speed of one stage. Threads may race to update it, since any of their figures will do."""

    def __init__(self) -> None:
        self._seconds_per_row = inf

    def evaluate(self, scorer: Scorer, request: Request, stop: float) -> Scores | None:
        """None if it would not be done by `stop`."""
        rows = request.rows
        if not rows:
            return scorer.evaluate(request)
        if self._seconds_per_row * rows * HEADROOM < stop - time.monotonic():
            return self._timed(scorer, request)[0]
        parts: list[Scores] = []
        done, size, took, needed = 0, FIRST_SLICE, 0.0, 0.0
        while done < rows:
            left = stop - time.monotonic()
            # A quick slice is mostly the fixed cost of a call, and says little about the rest.
            if left <= 0 or (needed > left and took * GROWTH**2 > left):
                return None
            part = np.arange(done, min(done + size, rows))
            with numbered_as(part, request):
                scores, took = self._timed(scorer, request.take(part))
            parts.append(scores)
            done, size = done + len(part), size * GROWTH
            needed = took / len(part) * (rows - done)
        return _joined(parts)

    def _timed(self, scorer: Scorer, request: Request) -> tuple[Scores, float]:
        start = time.monotonic()
        scores = scorer.evaluate(request)
        took = time.monotonic() - start
        self._seconds_per_row = took / request.rows
        return scores, took


def _joined(parts: list[Scores]) -> Scores:
    unscored = [np.zeros(len(p.values), bool) if p.unscored is None else p.unscored for p in parts]
    return Scores(
        np.concatenate([part.values for part in parts]),
        np.concatenate(unscored),
        outputs=parts[0].outputs,
        flags=tuple(flag for part in parts for flag in part.flags),
        fresh=sum(part.fresh for part in parts),
        unknown=sum(part.unknown for part in parts),
    )
