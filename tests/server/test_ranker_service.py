"""One model file, served by one process."""

import asyncio
import json
import shutil
import subprocess

import grpc
import numpy as np
import pandas as pd
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from numpy.testing import assert_allclose, assert_array_equal

import shortlist
from shortlist.errors import ExpiredError, InputError, NotFoundError, TooLargeError


def grpcurl(*arguments):
    if not shutil.which("grpcurl"):
        pytest.skip("grpcurl is not on PATH")
    command = ["grpcurl", "-plaintext", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("rows", [0, 1, 400, 1000, 100_000])
@pytest.mark.parametrize("order", ["C", "F"])
def test_scores_agree_with_catboost(client, ranker, rows, order):
    picks = np.arange(rows) % 400
    for chosen in picks, picks[::-1]:
        found = client.score("ranker", np.asarray(ranker.x[chosen], order=order))
        assert_allclose(found, ranker.scores[chosen], atol=1e-6)


def test_columns_bind_by_name_and_context_is_sent_once(client, ranker):
    table = pd.DataFrame(ranker.x, columns=ranker.names).assign(query_len=0.5)
    sent = table.drop(columns="query_len").iloc[:, ::-1]
    found = client.score("ranker", sent, context={"query_len": 0.5})
    assert_allclose(found, ranker.model.predict(table), atol=1e-6)


def test_rank_keeps_ties_in_input_order_and_names_its_version(client, ranker):
    best, worst = ranker.scores.argmax(), ranker.scores.argmin()
    ranking = client.rank("ranker", ranker.x[[worst, best, worst, best]], ids=list("abcd"), top_k=3)
    assert (ranking.ids, ranking.versions) == (["b", "d", "a"], {"ranker": "1"})
    assert_allclose(ranking.scores, ranker.scores[[best, best, worst]], atol=1e-6)


def test_concurrent_async_calls_get_their_own_scores(server, ranker):
    async def ask():
        async with shortlist.AsyncClient(server.address, timeout=120) as client:
            return await asyncio.gather(*(client.score("ranker", row[None]) for row in ranker.x))

    assert_allclose(np.concatenate(asyncio.run(ask())), ranker.scores, atol=1e-6)


def test_describe_and_status(client, ranker):
    description = client.describe("")
    assert description.schema == shortlist.load(ranker.path).schema
    status = client.status()
    assert [(v.model, v.version, v.state) for v in status.versions] == [("ranker", "1", "serving")]
    assert 0 < status.cpu_seconds < client.status().cpu_seconds


def test_refusals_name_the_cause_and_the_server_keeps_serving(client, ranker):
    x = ranker.x
    for error, words, model, data, options in [
        (InputError, "expected 6 columns", "ranker", x[:, :5], {}),
        (InputError, "missing 5 .*'clicks'", "ranker", {"bm25": x[:, 0]}, {}),
        (InputError, "duplicates", "ranker", pd.DataFrame(x, columns=["bm25"] * 6), {}),
        (NotFoundError, "the models are 'ranker'", "../ranker", x, {}),
        (NotFoundError, "no model", "語" * 50_000, x, {}),
        (NotFoundError, "no loaded version", "ranker", x, {"version": 2}),
        (TooLargeError, "at most 200000", "ranker", np.zeros((200_001, 6), "f"), {}),
        (TooLargeError, "too large", "ranker", np.zeros((1000, 2500), "f"), {}),
        # gRPC rounds a deadline up to a millisecond, in which a small call can be answered.
        (ExpiredError, "(?i)deadline", "ranker", np.zeros((200_000, 6), "f"), {"timeout": 1e-6}),
    ]:
        with pytest.raises(error, match=words):
            client.score(model, data, **options)
    assert_allclose(client.score("ranker", x), ranker.scores, atol=1e-6)


@pytest.mark.parametrize("method", ["Score", "Rank", "Describe", "Status"])
def test_bytes_that_are_no_message(server, method):
    with grpc.insecure_channel(server.address) as channel, pytest.raises(grpc.RpcError) as caught:
        channel.unary_unary(f"/shortlist.v1.Ranker/{method}")(b"\xff\xff\xff")
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_the_size_limit_holds_after_decompression(server):
    with grpc.insecure_channel(server.address) as channel, pytest.raises(grpc.RpcError) as caught:
        score = channel.unary_unary("/shortlist.v1.Ranker/Score")
        score(bytes(9 << 20), compression=grpc.Compression.Gzip)
    assert caught.value.code() == grpc.StatusCode.OUT_OF_RANGE


def test_metrics_count_requests_under_known_names_only(server, client, ranker):
    def read():
        return np.array(
            [
                server.metric("shortlist_requests_total", model="ranker", status="ok"),
                server.metric("shortlist_requests_total", model="ranker", status="invalid"),
                server.metric("shortlist_requests_total", model="", status="not_found"),
                server.metric("shortlist_requests_total", model="made-up"),
                server.metric("shortlist_documents_total", model="ranker"),
                server.metric("shortlist_queue_seconds_count", model="ranker"),
                server.metric("shortlist_compute_seconds_bucket", model="ranker", le="+Inf"),
            ]
        )

    before = read()
    client.score("ranker", ranker.x[:7])
    client.rank("ranker", ranker.x[:3])
    for model, width in ("ranker", 2), ("made-up", 6):
        with pytest.raises(shortlist.ShortlistError):
            client.score(model, ranker.x[:, :width])
    assert_array_equal(read() - before, [2, 1, 1, 0, 10, 2, 2])


def test_health_knows_the_server_its_services_and_its_models(server):
    with grpc.insecure_channel(server.address) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        for name in "", "shortlist.v1.Ranker", "ranker":
            reply = check(health_pb2.HealthCheckRequest(service=name))
            assert reply.status == reply.SERVING
        with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
            check(health_pb2.HealthCheckRequest(service="other"))


def test_one_worker_is_one_process_on_loopback_that_logs_json(server):
    process = psutil.Process(server.pid)
    assert not process.children()
    listening = {c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"}
    assert {ip.removeprefix("::ffff:") for ip in listening} == {"127.0.0.1"}
    assert server.events("ready")[0]["grpc"] == server.address


def test_grpcurl_lists_every_service(server):
    services = set(grpcurl(server.address, "list").split())
    assert {"shortlist.v1.Ranker", "inference.GRPCInferenceService"} <= services
    for name in services:
        assert "rpc " in grpcurl(server.address, "describe", name)


def test_grpcurl_ranks_in_the_plain_form(server, ranker):
    rows = [dict(zip(ranker.names, row, strict=True)) for row in ranker.x[:5].tolist()]
    request = json.dumps({"model": "ranker", "rows": rows, "ids": list("abcde"), "top_k": 2})
    reply = json.loads(grpcurl("-d", request, server.address, "shortlist.v1.Ranker/Rank"))
    order = np.argsort(-ranker.scores[:5])[:2]
    assert reply["ids"] == ["abcde"[at] for at in order]
    assert_allclose(reply["scores"], ranker.scores[order], atol=1e-6)
