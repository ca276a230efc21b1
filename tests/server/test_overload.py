"""Admission control: first with work that ends when the test says, then on a real server."""

import asyncio
import threading
import time
from pathlib import Path

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from numpy.testing import assert_allclose

import shortlist
from shortlist.errors import ExpiredError, OverloadedError
from shortlist.server.admission.costs import Costs
from shortlist.server.admission.gate import Gate
from shortlist.server.admission.scheduler import Scheduler
from shortlist.server.settings import Settings
from testkit.servers import serve


class Held:
    """A scheduler whose work waits for `release`, and is expected to take `cost` seconds."""

    def __init__(self, cost=0.01, **limits):
        self.scheduler = Scheduler(Gate(Settings(Path(), **limits)))
        self.costs = Costs({100: cost})
        self.started, self.release, self.scored = threading.Event(), threading.Event(), 0

    def work(self):
        self.started.set()
        self.release.wait()
        self.scored += 1

    async def queue(self, seconds=None, degrades=False):
        """The task of work that was accepted."""
        deadline = seconds and time.monotonic() + seconds
        running = self.scheduler.run(self.work, 100, self.costs, deadline, degrades)
        task = asyncio.create_task(running)
        await asyncio.sleep(0)
        return task.result() if task.done() else task


def test_the_wait_for_long_work_is_bounded_and_work_of_another_length_passes_it():
    async def fill():
        held = Held(max_queue_seconds=0.025)
        accepted = [await held.queue() for _ in range(3)]
        with pytest.raises(OverloadedError, match="3 requests"):
            await held.queue()
        assert (await held.scheduler.run(lambda: 7, 1, Costs({1: 1e-5}), None))[0] == 7
        assert (await held.scheduler.run(lambda: 8, 1, Costs({1: 5.0}), None))[0] == 8
        held.release.set()
        await asyncio.gather(*accepted)
        return held.scored

    assert asyncio.run(fill()) == 3


def test_work_that_cannot_meet_its_deadline_is_refused_at_once_unless_it_can_fall_back():
    async def ask():
        held = Held(cost=100, max_queue_seconds=1e6)
        with pytest.raises(ExpiredError, match="allow more time"):
            await held.queue(seconds=50)
        tried = [await held.queue(seconds=50, degrades=True) for _ in range(3)]
        tried.append(await held.queue(seconds=150))
        with pytest.raises(OverloadedError):
            await held.queue(seconds=150)
        held.release.set()
        await asyncio.gather(*tried)

    asyncio.run(ask())


def test_expired_and_abandoned_work_is_not_scored_and_running_work_keeps_its_time():
    async def ask():
        held = Held(max_queue_seconds=0.025)
        running = await held.queue()
        held.started.wait()
        abandoned, expiring = await held.queue(), await held.queue(seconds=0.2)
        running.cancel()
        abandoned.cancel()
        await asyncio.sleep(0.2)
        with pytest.raises(OverloadedError):
            await held.queue()
        held.release.set()
        with pytest.raises(ExpiredError, match="queued"):
            await expiring
        return held.scored

    assert asyncio.run(ask()) == 1


def test_one_stall_barely_moves_an_estimate_and_refusals_wear_it_down():
    costs = Costs({100: 0.001})
    costs.learn(100, 60)
    assert costs.expect(100) < 0.002
    for _ in range(50):
        costs.doubt(100)
    assert costs.expect(100) < 0.001


def test_a_flooded_server_refuses_the_excess_answers_health_and_recovers(slow, ranker):
    x, scores = np.tile(ranker.x, (100, 1)), np.tile(ranker.scores, 100)

    async def flood(address):
        async with (
            shortlist.AsyncClient(address, timeout=120) as client,
            grpc.aio.insecure_channel(address) as channel,
        ):
            calls = [client.score("slow", x) for _ in range(40)]
            check = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
            *results, health = await asyncio.gather(*calls, check, return_exceptions=True)
            assert health.status == health.SERVING
            return [*results, await client.score("slow", x)]

    with serve(slow, "--max-queue", 2) as server:
        results = asyncio.run(flood(server.address))
        answers = [result for result in results if not isinstance(result, OverloadedError)]
        assert 2 <= len(answers) < len(results)
        for answer in answers:
            assert_allclose(answer, scores, atol=1e-5)
        refused = server.metric("shortlist_requests_total", status="overloaded")
        assert refused == len(results) - len(answers)
        assert server.metric("shortlist_documents_total") == len(x) * len(answers)
        assert server.metric("shortlist_queued_requests") == 0
