"""Decides whether work runs at once, waits for a thread or is refused.

Short work runs on the event loop, because a hop to a thread would cost about as much as the work.
But while the loop scores, new calls pile up inside the transport, where they can be neither seen
nor refused. So the loop spends only a share of its time on scoring, and the rest goes to a queue.
Long work has its own queue and thread, so that it never holds up short work.
"""

import asyncio
import threading
from dataclasses import dataclass
from queue import SimpleQueue
from time import monotonic

import numpy as np

from shortlist.errors import ExpiredError, OverloadedError
from shortlist.inputs.frame import Frame
from shortlist.inputs.request import Request
from shortlist.results import Scorer, Scores
from shortlist.server.admission.costs import Costs
from shortlist.server.settings import Settings
from shortlist.server.telemetry.counters import QUEUED, QUEUED_BYTES

_SHORT_SECONDS = 0.001
_LOOP_SHARE = 0.5
_LOOP_BURST_SECONDS = 0.01
_SPARE_JOBS = 8
_WAIT_SHARE = 0.5
"""Of its spare time, how much a call may expect to wait. The rest is for error and the reply."""

Outcome = tuple[Scores, float, float]
"""The scores, and when work on them started and ended."""


@dataclass(slots=True)
class _Job:
    scorer: Scorer
    request: Request
    costs: Costs
    cost: float
    size: int
    start_by: float
    outcome: asyncio.Future[Outcome]


class _Lane:
    """A queue and its thread. Only the event loop changes the tallies."""

    def __init__(self, gauges: "memoryview[float]") -> None:
        self.length = 0
        self.seconds = 0.0
        self._gauges = gauges
        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        self._loop = asyncio.get_running_loop()
        threading.Thread(target=self._work, name="scoring", daemon=True).start()

    def put(self, job: _Job) -> asyncio.Future[Outcome]:
        self._tally(job, 1)
        self._jobs.put(job)
        return job.outcome

    def _tally(self, job: _Job, sign: int) -> None:
        self.length += sign
        self.seconds = self.seconds + sign * job.cost if self.length else 0.0
        self._gauges[QUEUED] += sign
        self._gauges[QUEUED_BYTES] += sign * job.size

    def _work(self) -> None:
        while True:
            self._run(self._jobs.get())

    def _run(self, job: _Job) -> None:
        start = monotonic()
        if job.outcome.cancelled() or start > job.start_by:
            expired = ExpiredError("the deadline came too near while the request was queued")
            self._loop.call_soon_threadsafe(self._finish, job, expired)
            return
        try:
            outcome = job.scorer.evaluate(job.request), start, monotonic()
        except Exception as error:
            self._loop.call_soon_threadsafe(self._finish, job, error)
        else:
            job.costs.learn(job.request.rows, outcome[2] - start)
            self._loop.call_soon_threadsafe(self._finish, job, outcome)

    def _finish(self, job: _Job, result: Outcome | Exception) -> None:
        # A deadline cancels the wait and not the work, so the place is given up only here.
        self._tally(job, -1)
        outcome = job.outcome
        del job.outcome  # An error's traceback leads back to the job: leave no cycle.
        if outcome.cancelled():
            return
        if isinstance(result, Exception):
            outcome.set_exception(result)
        else:
            outcome.set_result(result)


class Scheduler:
    """Make and call it on the event loop."""

    def __init__(self, settings: Settings, gauges: "memoryview[float]") -> None:
        self._settings, self._gauges = settings, gauges
        self._short, self._long, self._spare = _Lane(gauges), _Lane(gauges), _Lane(gauges)
        self._loop_rested_at = 0.0

    def run_now(self, scorer: Scorer, request: Request, costs: Costs) -> Outcome | None:
        """Score on the loop, unless the work is long, the loop is busy or the deadline is near."""
        start, rows, deadline = monotonic(), request.rows, request.deadline
        if (
            costs.expect(rows) > _SHORT_SECONDS
            or self._short.seconds > _SHORT_SECONDS
            or self._loop_rested_at > start + _LOOP_BURST_SECONDS
            or (deadline is not None and deadline < start + _SHORT_SECONDS)
        ):
            return None
        scores = scorer.evaluate(request)
        end = monotonic()
        costs.learn(rows, end - start)
        self._loop_rested_at = max(self._loop_rested_at, start) + (end - start) / _LOOP_SHARE
        return scores, start, end

    def queue(
        self, scorer: Scorer, request: Request, costs: Costs, degrades: bool
    ) -> asyncio.Future[Outcome]:
        """Work that `degrades` gives a lesser answer when time is short, so it is always tried."""
        cost, size = costs.expect(request.rows), _size(request)
        lane = self._long if cost > _SHORT_SECONDS else self._short
        start_by = (request.deadline or np.inf) - (0 if degrades else cost)
        spare = start_by - monotonic()
        if spare <= 0 and not lane.length:
            costs.doubt(request.rows)
            raise ExpiredError(
                f"the deadline leaves less than the {cost * 1000:.2f} ms that scoring takes; "
                "allow more time or send fewer candidates"
            )
        if lane.length:
            self._check_room(lane, size, spare)
        return lane.put(_Job(scorer, request, costs, cost, size, start_by, asyncio.Future()))

    def spare(self, scorer: Scorer, request: Request, costs: Costs) -> asyncio.Future[Outcome]:
        """Work that no caller waits for. It is refused as soon as any other work has to wait."""
        if max(self._short.length, self._long.length) > 1 or self._spare.length >= _SPARE_JOBS:
            raise OverloadedError("the server has no time to spare")
        job = _Job(scorer, request, costs, 0.0, _size(request), np.inf, asyncio.Future())
        return self._spare.put(job)

    def _check_room(self, lane: _Lane, size: int, spare: float) -> None:
        settings, gauges = self._settings, self._gauges
        if (
            gauges[QUEUED] >= settings.max_queue
            or gauges[QUEUED_BYTES] + size > settings.max_queue_bytes
            or lane.seconds > min(settings.max_queue_seconds, spare * _WAIT_SHARE)
        ):
            raise OverloadedError(
                f"the server is overloaded: {lane.length} requests with about "
                f"{lane.seconds * 1000:.0f} ms of work are ahead; try again later, or elsewhere"
            )


def _size(request: Request) -> int:
    frames = request.candidates, request.context, request.items or Frame(0)
    parts = [part for frame in frames for part in (frame.matrix, *frame.others.values())]
    return sum(getattr(part, "nbytes", 0) for part in (request.ids, *parts))
