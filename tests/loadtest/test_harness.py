"""The generator against a gRPC server whose behaviour each message dictates."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import active_children

import grpc
import numpy as np
import pytest

from shortlist.client.connection import Connection
from shortlist.errors import ShortlistError
from shortlist.loadtest import GrpcTarget, Harness, Load, Traffic, summarise
from shortlist.v1.ranking_pb2 import Reply


def obey(message, context):
    if message == b"refuse":
        context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "the queue is full")
    if message == b"stall":
        time.sleep(context.time_remaining() + 0.2)
    return Reply(versions={"m": message.decode()}).SerializeToString()


@pytest.fixture(scope="module")
def target():
    handler = grpc.method_handlers_generic_handler(
        "Mock", {"Obey": grpc.unary_unary_rpc_method_handler(obey)}
    )
    server = grpc.server(ThreadPoolExecutor(32), [handler])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield GrpcTarget(Connection(f"127.0.0.1:{port}"), "/Mock/Obey")
    server.stop(0).wait()


def test_processes_share_the_rate_and_every_outcome_is_counted(target):
    traffic = Traffic([b"1", b"2", b"refuse", b"1"], [10, 100, 1000, 10])
    cpu = iter([5.0, 7.0, 0.0, 0.0])
    with Harness(target, traffic, processes=2, server_cpu=lambda: next(cpu)) as harness:
        run = harness.run(Load(rate=160, duration=0.5, warmup=0.1, deadline=60))
        early = harness.run(Load(duration=600, warmup=0), meanwhile=lambda: time.sleep(0.2))
    summary = summarise(run)
    np.testing.assert_allclose(np.sort(run.samples.due), np.arange(80) / 160, atol=1e-6)
    assert summary.versions == {"m:1": 40, "m:2": 20}
    assert summary.errors == {"RESOURCE_EXHAUSTED": 20} and summary.error_percent == 25
    assert summary.error_messages == {"RESOURCE_EXHAUSTED": "the queue is full"}
    assert summary.documents_per_server_cpu_second == (400 + 2000) / 2
    assert summary.goodput == summary.requests_per_second == 60 / run.seconds
    assert early.seconds < 300 and early.server_cpu_seconds is None
    assert not active_children()


def test_timeouts_stay_in_the_tail_and_an_impossible_rate_blames_the_generator(target):
    with Harness(target, Traffic([b"1", b"stall"], [1, 1])) as harness:
        stalled = summarise(harness.run(Load(rate=20, duration=0.5, warmup=0, deadline=1)))
        flooded = summarise(harness.run(Load(rate=1e5, duration=0.2, warmup=0, deadline=0.05)))
    assert stalled.errors["DEADLINE_EXCEEDED"] >= 5 and stalled.latency_ms["p90"] >= 990
    assert flooded.requests == 20_000 and flooded.errors["NOT_SENT"] > 0
    assert "late" in flooded.generator_limit


def test_a_refused_first_request_stops_the_test(target):
    refusal = pytest.raises(ShortlistError, match="RESOURCE_EXHAUSTED: the queue is full")
    with refusal, Harness(target, Traffic([b"refuse"], [1])):
        pass
    assert not active_children()


def test_a_dead_generator_is_an_error(target):
    with Harness(target, Traffic([b"1"], [1])) as harness:
        os.kill(active_children()[0].pid, signal.SIGKILL)
        with pytest.raises(ShortlistError, match="generator process died"):
            harness.run(Load(duration=0.1))
