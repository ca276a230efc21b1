"""Large, slow, silent and flooding peers: each is bounded, and other callers are still served."""

import gzip
import json
import resource
import struct
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection, HTTPResponse

import ngh2
import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose

import shortlist
from shortlist.inputs.request import Call, as_request
from shortlist.wire.requests import write_call
from testkit.faces import http
from testkit.servers import serve, wait_for
from tests.server.raw_http2 import CHECK, RawPeer, connect, framed

MOST, BUDGET, CONNECTIONS = 8 << 20, 16 << 20, 60
INVALID, EXHAUSTED, OUT_OF_RANGE = 3, 8, 11


@pytest.fixture(scope="module")
def served(bundles):
    flags = ["--max-message-bytes", MOST, "--max-queue-bytes", BUDGET, "--max-queue", 40]
    flags += ["--peer-timeout", 1, "--max-connections", CONNECTIONS]
    with serve(bundles[1], *flags) as server:
        yield server
        assert "Traceback" not in server.log()


@pytest.fixture
def still_serves(served, ranker):
    def check():
        with shortlist.Client(served.address) as client:
            assert_allclose(client.score("", ranker.x), ranker.scores + 1, atol=1e-5)
        assert http(served.http_address, "/v1/score", {"rows": ranker.x[:2].tolist()}).status == 200

    yield check
    wait_for(lambda: served.metric("shortlist_queued_bytes") == 0)
    assert served.metric("shortlist_queued_requests") == 0
    check()


def post(address, length, body=b"", headers=""):
    sock = connect(address)
    head = (
        f"POST /v1/score HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n{headers}\r\n"
    )
    sock.sendall(head.encode() + body)
    return sock


def status_of(sock):
    response = HTTPResponse(sock)
    response.begin()
    response.read()
    return response.status


def frame(kind, flags, stream, payload=b""):
    return struct.pack(">I", len(payload))[1:] + struct.pack(">BBI", kind, flags, stream) + payload


def test_size_is_refused_before_the_body_is_sent(served, still_serves):
    with RawPeer(served.address) as peer, post(served.http_address, MOST + 1) as sock:
        assert peer.status(peer.open(data=struct.pack(">BI", 0, MOST + 1))) == OUT_OF_RANGE
        assert peer.status(peer.open(CHECK, struct.pack(">BI", 1, 60_000))) == OUT_OF_RANGE
        assert status_of(sock) == 413


def test_compressed_bodies_inflate_only_within_the_budget(served, still_serves):
    bomb, memory = gzip.compress(bytes(7 << 20)), psutil.Process(served.pid).memory_info
    before = memory().rss
    with RawPeer(served.address) as peer:
        health = [
            peer.open(CHECK, framed(bomb, True), True, grpc_encoding="gzip") for _ in range(30)
        ]
        assert set(map(peer.status, health)) == {OUT_OF_RANGE}
        calls = [
            peer.open(data=framed(bomb, True), end=True, grpc_encoding="gzip") for _ in range(30)
        ]
        assert set(map(peer.status, calls)) == {INVALID, EXHAUSTED}
    assert memory().rss - before < 5 * BUDGET


def test_malformed_calls_get_a_status(served, still_serves):
    with RawPeer(served.address) as peer:
        for data, headers in [
            (framed(b"") * 2, {}),
            (framed(b"a") + b"b", {}),
            (b"\0\0", {}),
            (b"\7\0\0\0\0", {}),
            (framed(b"a", True), {}),
            (framed(b"a", True), {"grpc_encoding": "snappy"}),
            (framed(gzip.compress(b"a")[:-3], True), {"grpc_encoding": "gzip"}),
            (framed(b""), {"grpc_timeout": "soon"}),
        ]:
            assert peer.status(peer.open(data=data, end=True, **headers)) == INVALID
        stream = peer.open(end=True, content_type="text/html")
        peer.until(lambda: peer.fields(stream))
        assert peer.fields(stream) == {":status": "415"}
    with connect(served.address) as sock, suppress(ConnectionError):
        sock.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        while sock.recv(1000):
            pass


def test_both_faces_share_the_places_and_stalled_senders_lose_theirs(served, still_serves):
    with RawPeer(served.address) as peer, ExitStack() as stack:
        streams = [peer.open(data=struct.pack(">BI", 0, 1000)) for _ in range(50)]
        peer.settle()
        assert [peer.fields(stream).get("grpc-status") for stream in streams[-11:]] == [None] + [
            str(EXHAUSTED)
        ] * 10
        assert http(served.http_address, "/v2/health/live").status == 200
        assert peer.status(peer.open(CHECK, framed(b""), True)) == 0
        wait_for(lambda: http(served.http_address, "/v1/score", b"{}").status == 400)
        socks = [stack.enter_context(post(served.http_address, 100, b"{")) for _ in range(3)]
        still_serves()
        assert set(map(status_of, socks)) == {400}
        assert {peer.status(stream) for stream in streams[:40]} == {INVALID}
        assert "within 1 seconds" in peer.fields(streams[0])["grpc-message"]


def test_the_byte_budget_refuses_large_requests_first_on_both_faces(served, still_serves):
    with ExitStack() as stack:
        first = stack.enter_context(post(served.http_address, MOST, bytes(MOST - 1)))
        wait_for(lambda: served.metric("shortlist_queued_bytes") >= MOST - 1)
        peer = stack.enter_context(RawPeer(served.address))
        assert peer.status(peer.open(data=struct.pack(">BI", 0, MOST))) == EXHAUSTED
        assert status_of(stack.enter_context(post(served.http_address, MOST))) == 429
        still_serves()
        first.close()


def test_a_peer_that_does_not_read_its_reply_is_cut_off(served, still_serves, ranker):
    body = framed(write_call(Call("", as_request(np.tile(ranker.x, (50, 1))))))
    with RawPeer(served.address, {ngh2.Setting.INITIAL_WINDOW_SIZE: 0}) as peer:
        stream = peer.open(data=body, end=True)
        peer.until(lambda: peer.fields(stream))
        assert served.metric("shortlist_queued_bytes") > 100_000
        peer.until(lambda: peer.seen(ngh2.StreamReset, stream))


def test_silent_connections_make_way_and_time_out(served, still_serves):
    with ExitStack() as stack:
        addresses = [served.http_address, served.address] * CONNECTIONS
        silent = [stack.enter_context(connect(address)) for address in addresses]
        silent[-2].sendall(b"POST /v1/score HTTP/1.1\r\nHost: loc")
        still_serves()
        assert served.metric("shortlist_connections") <= CONNECTIONS
        for sock in silent:
            with suppress(ConnectionError):
                while sock.recv(1000):
                    pass
    assert served.metric("shortlist_dropped_connections_total", reason="silent") > 0


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_server_that_runs_out_of_files_keeps_its_ports(served, still_serves):
    limits = resource.prlimit(served.pid, resource.RLIMIT_NOFILE)
    few = psutil.Process(served.pid).num_fds() + 10
    resource.prlimit(served.pid, resource.RLIMIT_NOFILE, (few, limits[1]))
    try:
        with ExitStack() as stack:
            for _ in range(25):
                stack.enter_context(connect(served.http_address))
            assert http(served.http_address, "/v2/health/live").status == 200
    finally:
        resource.prlimit(served.pid, resource.RLIMIT_NOFILE, limits)


HEADERS = b"\x83\x86\x01\x01a\x04\x1a/shortlist.v1.Ranker/Score\x0f\x10\x10application/grpc"
FLOODS = {
    "resets": lambda: b"".join(
        frame(1, 4, n, HEADERS) + frame(3, 0, n, bytes(3) + b"\x08") for n in range(1, 60_000, 2)
    ),
    "streams": lambda: b"".join(frame(1, 4, n, HEADERS) for n in range(1, 20_000, 2)),
    "pings": lambda: frame(6, 0, 0, bytes(8)) * 50_000,
    "settings": lambda: frame(4, 0, 0) * 50_000,
    "continuations": lambda: frame(1, 0, 1, HEADERS) + frame(9, 0, 1, b"\0\1a\1b") * 50_000,
    "a long header": lambda: (
        frame(1, 0, 1, HEADERS) + frame(9, 0, 1, (b"\0\1a\x7e" + b"b" * 126) * 120) * 8
    ),
    "tiny frames": lambda: (
        frame(1, 4, 1, HEADERS)
        + frame(0, 0, 1, struct.pack(">BI", 0, 60_000))
        + frame(0, 0, 1, b"a") * 50_000
    ),
}


@pytest.mark.parametrize("kind", FLOODS)
def test_a_flood_of_frames_costs_only_its_own_connection(served, still_serves, kind):
    memory = psutil.Process(served.pid).memory_info
    before = memory().rss
    with RawPeer(served.address) as bystander, RawPeer(served.address) as peer:
        peer.flush()
        with suppress(ConnectionError):
            peer.socket.sendall(FLOODS[kind]())
        assert bystander.status(bystander.open(CHECK, framed(b""), True)) == 0
    assert memory().rss - before < 64 << 20


def test_an_old_http_connection_is_asked_to_close(bundles):
    with (
        serve(bundles[1], "--max-connection-age", 0.1) as server,
        connect(server.http_address) as s,
    ):

        def closes():
            s.sendall(b"GET /v2/health/live HTTP/1.1\r\nHost: localhost\r\n\r\n")
            return b"connection: close" in s.recv(1000).lower()

        wait_for(closes)


def test_an_http_connection_serves_again_after_large_bodies_were_refused(bundles, ranker):
    body = json.dumps({"rows": np.tile(ranker.x, (20, 1)).tolist()}).encode()
    with serve(bundles[1], "--max-queue", 1, "--max-queue-seconds", 100) as server:
        connection = HTTPConnection(server.http_address, timeout=60)

        def score():
            connection.request("POST", "/v1/score", body)
            response = connection.getresponse()
            return response.status, json.loads(response.read())

        with post(server.http_address, 100, b"{") as _, closing(connection):
            replies = [score()]
            while replies[-1][0] != 200:
                replies.append(score())
        assert_allclose(replies[-1][1]["scores"], np.tile(ranker.scores + 1, 20), atol=1e-5)
        assert all(status == 429 and "overloaded" in r["error"] for status, r in replies[:-1])
        assert server.metric("shortlist_requests_total", status="overloaded") == len(replies) - 1
