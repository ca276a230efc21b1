"""Decides whether an admitted request's work runs at once, waits for a thread or is refused.

Short work runs on the event loop, because a hop to a thread would cost about as much as the work.
Longer work is queued for one of three threads by its length, so that nothing waits behind work
that is far longer, and the loop stays free.
"""

import asyncio
import threading
from bisect import bisect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import inf
from queue import SimpleQueue
from time import monotonic
from typing import Any, TypeVar

from shortlist.errors import ExpiredError, OverloadedError
from shortlist.inputs.request import Request
from shortlist.results import Scorer, Scores
from shortlist.server.admission.costs import Costs
from shortlist.server.admission.gate import Gate
from shortlist.server.admission.tickets import TICKET, Backlog
from shortlist.system.cancelling import CALLER_GONE

T = TypeVar("T")

_LANE_SECONDS = 0.025, 0.25
"""The longest work of the first thread, and of the second."""
_SPARE_JOBS = 8
_DEGRADED_SHARE = 1 / 64
"""Work that is likely to fall back counts as at most this share of the time that it has."""

Outcome = tuple[T, float, float]
"""The result, and when work on it started and ended."""


@dataclass(slots=True)
class _Job:
    work: Callable[[], Any] | None
    """None once its caller has gone, so that the queue holds no bytes that the gate has freed."""
    costs: Costs
    rows: int
    cost: float
    start_by: float
    outcome: asyncio.Future[Outcome[Any]]


class _Lane(Backlog):
    """A queue and its thread. Only the event loop changes the tallies."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        self._loop = asyncio.get_running_loop()
        threading.Thread(target=self._work, name="scoring", daemon=True).start()

    async def run(self, job: _Job) -> Outcome[Any]:
        self._tally(job, 1)
        self._jobs.put(job)
        try:
            return await job.outcome
        finally:
            job.work = None
            del job  # An error's traceback holds this frame: leave no cycle through the job.

    def _tally(self, job: _Job, sign: int) -> None:
        self.length += sign
        self.seconds = self.seconds + sign * job.cost if self.length else 0.0

    def _work(self) -> None:
        while True:
            self._run(self._jobs.get())

    def _run(self, job: _Job) -> None:
        start, work = monotonic(), job.work
        if work is None or start > job.start_by:
            expired = ExpiredError("the deadline came too near while the request was queued")
            self._loop.call_soon_threadsafe(self._finish, job, expired)
            return
        CALLER_GONE.set(lambda: job.work is None)
        try:
            outcome = work(), start, monotonic()
        except Exception as error:
            self._loop.call_soon_threadsafe(self._finish, job, error)
        else:
            job.costs.learn(job.rows, outcome[2] - start)
            self._loop.call_soon_threadsafe(self._finish, job, outcome)

    def _finish(self, job: _Job, result: Outcome[Any] | Exception) -> None:
        # A deadline cancels the wait and not the work, so the time is given back only here.
        self._tally(job, -1)
        outcome = job.outcome
        del job.outcome  # As above.
        if outcome.cancelled():
            return
        if isinstance(result, Exception):
            outcome.set_exception(result)
        else:
            outcome.set_result(result)


class Scheduler:
    """Make and call it on the event loop."""

    def __init__(self, gate: Gate) -> None:
        self._gate, self._spare = gate, _Lane()
        self._lanes = [_Lane() for _ in range(len(_LANE_SECONDS) + 1)]

    async def run(
        self,
        work: Callable[[], T],
        rows: int,
        costs: Costs,
        deadline: float | None,
        degrades: bool = False,
    ) -> Outcome[T]:
        """Work that `degrades` gives a lesser answer when time is short, so it is always tried."""
        start, cost, ticket = monotonic(), costs.expect(rows), TICKET.get(None)
        left = inf if deadline is None else deadline - start
        if ticket is not None:
            ticket.worked = True
        if cost > costs.longest_on_loop:
            lane = self._lanes[bisect(_LANE_SECONDS, cost)]
            if ticket is not None:
                ticket.backlog = lane
            return await lane.run(self._job(lane, work, rows, costs, left, degrades))
        if left < (0 if degrades else cost):
            raise _too_late(costs, rows, left)
        result = work()
        end = monotonic()
        costs.learn(rows, end - start)
        return result, start, end

    def _job(
        self,
        lane: _Lane,
        work: Callable[[], Any],
        rows: int,
        costs: Costs,
        left: float,
        degrades: bool,
    ) -> _Job:
        now, cost = monotonic(), costs.expect(rows)
        start_by = now + left - (0 if degrades else cost)
        if left <= 0 or (start_by <= now and not lane.length):
            raise _too_late(costs, rows, left)
        deadline = None if left == inf else start_by
        if lane.length and lane.seconds > self._gate.longest_wait(now, deadline):
            raise OverloadedError(
                f"the server is overloaded: {lane.length} requests with about "
                f"{lane.seconds * 1000:.0f} ms of work are ahead; try again later, or elsewhere"
            )
        if degrades and (costs.fell_back or cost > left / 2):
            cost = min(cost, left * _DEGRADED_SHARE)
        return _Job(work, costs, rows, cost, start_by, asyncio.Future())

    async def spare(self, scorer: Scorer, request: Request, costs: Costs) -> Outcome[Scores]:
        """Work that no caller waits for. It is refused as soon as any other work has to wait."""
        queued = any(lane.length > 1 for lane in self._lanes)
        if queued or self._gate.waiting or self._spare.length >= _SPARE_JOBS:
            raise OverloadedError("the server has no time to spare")
        work = partial(scorer.evaluate, request)
        return await self._spare.run(_Job(work, costs, request.rows, 0.0, inf, asyncio.Future()))


def _too_late(costs: Costs, rows: int, left: float) -> ExpiredError:
    cost = costs.expect(rows)
    if left > 0:
        costs.doubt(rows)
    return ExpiredError(
        f"the deadline leaves less than the {cost * 1000:.2f} ms that scoring takes; "
        "allow more time or send fewer candidates"
    )
