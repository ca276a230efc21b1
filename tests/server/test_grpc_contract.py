"""What a gRPC caller can rely on, with either transport. TLS and tokens are in tests/faces."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import ngh2
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from numpy.testing import assert_allclose

import shortlist
from shortlist.errors import TooLargeError
from shortlist.inputs.request import Call, as_request
from shortlist.wire.replies import read_scores
from shortlist.wire.requests import write_call
from testkit.servers import serve, wait_for
from tests.server.raw_http2 import SCORE, RawPeer, framed

CODES, HEALTH = grpc.StatusCode, health_pb2.HealthCheckResponse
MOST_BYTES = 4 << 20


@pytest.fixture(scope="module", params=["nghttp2", "grpcio"])
def transport(request):
    return request.param


@pytest.fixture(scope="module")
def served(transport, bundles, slow, tmp_path_factory):
    folder = tmp_path_factory.mktemp("contract")
    shutil.copytree(bundles[1], folder / "ranker" / "1")
    shutil.copytree(slow, folder / "slow" / "1")
    flags = ["--max-message-bytes", MOST_BYTES, "--max-queue-seconds", 1000]
    with serve(folder, "--grpc-transport", transport, *flags) as server:
        yield server
        assert not server.events("call_failed")
        assert transport == "grpcio" or "Traceback" not in server.log()  # It logs lost callers.


@pytest.fixture
def channel(served):
    with grpc.insecure_channel(served.address, [("grpc.use_local_subchannel_pool", 1)]) as opened:
        yield opened


def message(x, model="ranker"):
    return write_call(Call(model, as_request(x)))


def refusal(call, *arguments, **options):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **options)
    return caught.value


@pytest.mark.parametrize("compression", list(grpc.Compression))
@pytest.mark.parametrize("copies", [1, 200])
def test_a_call_is_answered_whatever_its_size_and_compression(channel, ranker, compression, copies):
    x = np.tile(ranker.x, (copies, 1))
    reply, call = channel.unary_unary(SCORE).with_call(message(x), 60, compression=compression)
    assert call.code() == CODES.OK
    assert_allclose(read_scores(reply), np.tile(ranker.scores + 1, copies), atol=1e-5)


def test_refusals_have_their_status_and_their_words(channel, ranker):
    score = channel.unary_unary(SCORE)
    unknown = refusal(score, message(ranker.x, "100% é\n語"), 60)
    assert unknown.code() == CODES.NOT_FOUND and "'100% é\\n語'" in unknown.details()
    assert refusal(score, b"\xff\xff", 60).code() == CODES.INVALID_ARGUMENT
    assert refusal(channel.stream_unary(SCORE), iter([]), 60).code() == CODES.INVALID_ARGUMENT
    for path in "/shortlist.v1.Ranker/Nothing", "/Nobody/Score":
        assert refusal(channel.unary_unary(path), b"", 60).code() == CODES.UNIMPLEMENTED


@pytest.mark.parametrize("compression", [None, grpc.Compression.Gzip])
def test_a_message_past_the_limit_is_refused(channel, served, transport, compression):
    error = refusal(channel.unary_unary(SCORE), bytes(MOST_BYTES + 1), 60, compression=compression)
    # grpcio refuses it before Shortlist sees it, with the code that otherwise means overload.
    assert error.code() == (
        CODES.RESOURCE_EXHAUSTED if transport == "grpcio" else CODES.OUT_OF_RANGE
    )
    with shortlist.Client(served.address) as client, pytest.raises(TooLargeError):
        client.score("ranker", np.zeros((1000, 1100), "f"))


def test_a_message_may_come_in_any_pieces(served, ranker):
    body, rng = framed(message(ranker.x)), np.random.default_rng(0)
    with RawPeer(served.address) as peer:
        for cuts in [1, 2, 4], [5], [6, len(body) - 1], sorted(rng.choice(len(body), 40, False)):
            stream = peer.open()
            for start, end in zip([0, *cuts], [*cuts, len(body)], strict=True):
                peer.session.send_data(stream, body[start:end])
                peer.flush()
            peer.session.end_stream(stream)
            assert_allclose(read_scores(peer.reply(stream)), ranker.scores + 1, atol=1e-5)
            assert peer.fields(stream)["content-type"].startswith("application/grpc")
        assert peer.status(peer.open(data=body[:-1], end=True)) != 0


def test_the_server_ends_a_call_at_its_deadline(served, ranker):
    """This peer, like a proxy, leaves the deadline to the server."""
    body = framed(message(np.tile(ranker.x, (200, 1)), "slow"))
    with RawPeer(served.address) as peer:
        for data, end in (body, True), (body[:100], False):
            stream = peer.open(data=data, end=end, grpc_timeout="2m")
            peer.until(lambda s=stream: peer.fields(s) or peer.seen(ngh2.StreamReset, s))
            assert peer.fields(stream).get("grpc-status", "4") == "4"


def test_cancelled_calls_give_back_their_places_and_are_not_scored(served, channel, ranker):
    x = np.tile(ranker.x, (200, 1))
    before = served.metric("shortlist_documents_total", model="slow")
    calls = [channel.unary_unary(SCORE).future(message(x, "slow"), 60) for _ in range(30)]
    calls[0].result()
    for call in calls:
        call.cancel()
    wait_for(lambda: served.metric("shortlist_queued_requests") == 0)
    assert served.metric("shortlist_queued_bytes") == 0
    assert served.metric("shortlist_documents_total", model="slow") - before < 30 * len(x)


def test_health_knows_services_and_models(channel):
    health = health_pb2_grpc.HealthStub(channel)
    for name in "", "ranker", "shortlist.v1.Ranker":
        assert health.Check(health_pb2.HealthCheckRequest(service=name)).status == HEALTH.SERVING
    absent = health_pb2.HealthCheckRequest(service="absent")
    assert refusal(health.Check, absent).code() == CODES.NOT_FOUND
    watch = health.Watch(absent, compression=grpc.Compression.Gzip)
    assert next(watch).status == HEALTH.SERVICE_UNKNOWN
    watch.cancel()
    assert refusal(health.Check, health_pb2.HealthCheckRequest(service="x" * 10_000)).code() == (
        CODES.OUT_OF_RANGE
    )


def test_reflection_answers_each_message_of_a_stream(channel):
    asked = [
        reflection_pb2.ServerReflectionRequest(list_services=""),
        reflection_pb2.ServerReflectionRequest(file_containing_symbol="shortlist.v1.Ranker.Rank"),
        reflection_pb2.ServerReflectionRequest(file_by_filename="absent.proto"),
    ]
    stub = reflection_pb2_grpc.ServerReflectionStub(channel)
    listed, found, absent = stub.ServerReflectionInfo(iter(asked), 60)
    assert "shortlist.v1.Ranker" in [s.name for s in listed.list_services_response.service]
    assert b"ranking.proto" in found.file_descriptor_response.file_descriptor_proto[0]
    assert absent.error_response.error_code == CODES.NOT_FOUND.value[0]


def test_keepalive_pings_are_welcome_at_any_rate(served, ranker):
    with RawPeer(served.address) as peer:
        for _ in range(10):
            peer.settle()
        assert peer.reply(peer.open(data=framed(message(ranker.x)), end=True))
        assert not peer.seen(ngh2.GoAwayReceived)


def test_renewing_connections_and_draining_lose_no_call(transport, slow, ranker):
    x, scores = np.tile(ranker.x, (100, 1)), np.tile(ranker.scores, 100)
    flags = [
        "--grpc-transport",
        transport,
        "--max-connection-age",
        0.2,
        "--max-queue-seconds",
        1000,
    ]
    with (
        serve(slow, *flags) as server,
        shortlist.Client(server.address, timeout=100) as client,
        grpc.insecure_channel(server.address) as channel,
        ThreadPoolExecutor(4) as pool,
    ):
        end = time.monotonic() + 1.3

        def keep_calling():
            while time.monotonic() < end:
                assert_allclose(client.score("slow", ranker.x), ranker.scores, atol=1e-5)

        callers = [pool.submit(keep_calling) for _ in range(4)]
        with RawPeer(server.address) as idle:
            idle.until(lambda: idle.seen(ngh2.GoAwayReceived))
            assert idle.seen(ngh2.GoAwayReceived)[0].error_code == 0
        for caller in callers:
            caller.result()

        watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        assert next(watch).status == HEALTH.SERVING
        with RawPeer(server.address) as peer:
            body = framed(message(x, "slow"))
            stream = peer.open(data=body[:100])
            peer.settle()
            server.process.terminate()
            assert [reply.status for reply in watch] == [HEALTH.NOT_SERVING]
            peer.until(lambda: peer.seen(ngh2.GoAwayReceived))
            peer.session.send_data(stream, body[100:], end_stream=True)
            assert_allclose(read_scores(peer.reply(stream)), scores, atol=1e-5)
        assert server.process.wait() == 0
