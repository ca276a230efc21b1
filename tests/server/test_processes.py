"""Starting, supervising and stopping."""

import os
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import grpc
import numpy as np
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from numpy.testing import assert_allclose

import shortlist
from shortlist.errors import InputError, UnavailableError
from shortlist.server.process.ports import Ports
from shortlist.server.settings import Settings
from testkit.servers import SERVE, serve, wait_for


def refusal(path, *flags, env=None):
    command = [*SERVE, *map(str, [path, "--http-port", 0, *flags])]
    environment = {**os.environ, "SHORTLIST_PORT": "0", "SHORTLIST_WORKERS": "1", **(env or {})}
    ended = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=200)
    assert ended.returncode
    assert "Traceback" not in ended.stderr
    return ended.stderr.splitlines()[-1]


def is_gone(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def test_a_port_in_use_is_an_error(server, bundles):
    port = server.address.rpartition(":")[2]
    assert "already in use" in refusal(bundles[1], env={"SHORTLIST_PORT": port})


@pytest.mark.parametrize("workers", [1, 2])
def test_a_port_is_shared_neither_with_a_grpc_server_nor_with_one_that_is_starting(workers):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as other:
        port = other.getsockname()[1]
        with pytest.raises(InputError, match="already in use"):
            Ports.take(Settings(None, port=port, http_port=0, workers=workers))
    settings = Settings(None, port=port, http_port=0, workers=workers)
    held = Ports.take(settings)
    with held.grpc, held.http, pytest.raises(InputError, match="already in use"):
        Ports.take(settings)


def test_nothing_to_serve_is_one_clear_line(ranker, tmp_path):
    assert "does not exist" in refusal(tmp_path / "absent.cbm")
    (tmp_path / "cut.cbm").write_bytes(ranker.path.read_bytes()[:300])
    assert "NAME/VERSION/" in refusal(tmp_path)
    line = refusal(tmp_path / "cut.cbm", "--workers", 2)
    assert line.startswith("error: ") and "cut.cbm" in line


def test_workers_share_the_port_are_replaced_and_die_with_their_parent(bundles, ranker):
    with serve(bundles[1], workers=2) as server, ExitStack() as stack:
        clients = [stack.enter_context(shortlist.Client(server.address)) for _ in range(20)]
        for client in clients:
            assert_allclose(client.score("", ranker.x), ranker.scores + 1, atol=1e-5)
        first = server.worker_pids()
        used = [psutil.Process(pid).cpu_times() for pid in [server.pid, *first]]
        assert clients[0].status().cpu_seconds >= sum(t.user + t.system for t in used) - 0.05

        os.kill(first[0], signal.SIGKILL)
        assert wait_for(lambda: server.events("worker_died"))[0]["worker"] == first[0]
        for client in clients:
            # A client may learn that its connection is gone only by using it.
            with suppress(UnavailableError):
                client.status()
            assert_allclose(client.score("", ranker.x), ranker.scores + 1, atol=1e-5)
        wait_for(lambda: server.metric("shortlist_workers") == 2)
        assert server.metric("shortlist_requests_total", status="ok") == 40
        assert server.metric("shortlist_worker_restarts_total") == 1

        workers = server.worker_pids()
        assert len(workers) == 2 and first[1] in workers
        server.process.kill()
        wait_for(lambda: all(map(is_gone, workers)))
        assert not list(server.log_file.parent.glob("shortlist-*"))


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_drops_readiness_and_answers_what_was_accepted(slow, ranker, workers):
    x, scores = np.tile(ranker.x, (250, 1)), np.tile(ranker.scores, 250)
    with (
        serve(slow, "--max-queue-seconds", 1000, workers=workers) as server,
        shortlist.Client(server.address, timeout=200) as client,
        grpc.insecure_channel(server.address) as channel,
        ThreadPoolExecutor(8) as pool,
    ):
        health = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        assert next(health).status == health_pb2.HealthCheckResponse.SERVING
        calls = [pool.submit(client.score, "slow", x) for _ in range(8)]

        def accepted():
            done = server.metric("shortlist_requests_total", status="ok")
            return done + server.metric("shortlist_queued_requests")

        wait_for(lambda: accepted() == 8)
        server.process.terminate()
        assert [reply.status for reply in health] == [health_pb2.HealthCheckResponse.NOT_SERVING]
        for call in calls:
            assert_allclose(call.result(), scores, atol=1e-5)
        assert server.process.wait() == 0
        assert len(server.events("stopped")) == workers
        assert not list(server.log_file.parent.glob("shortlist-*"))


def test_a_start_removes_the_folder_of_a_killed_server_and_of_no_other(bundles, tmp_path):
    shared = {"TMPDIR": str(tmp_path)}
    with serve(bundles[1], env=shared):
        (living,) = tmp_path.glob("shortlist-*")
        with serve(bundles[1], env=shared) as killed:
            killed.process.kill()
        assert len(list(tmp_path.glob("shortlist-*"))) == 2
        with serve(bundles[1], env=shared):
            pass
        assert list(tmp_path.glob("shortlist-*")) == [living]


def test_a_server_ends_when_no_worker_is_left_and_none_can_start(bundles, tmp_path):
    (tokens := tmp_path / "tokens").write_text("a" * 32)
    with serve(bundles[1], "--token-file", tokens, workers=2) as server:
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: len(server.events("secrets_reloaded")) == 2)
        tokens.unlink()
        for pid in server.worker_pids():
            os.kill(pid, signal.SIGKILL)
        assert server.process.wait(120) == 1
        assert server.log().splitlines()[-1].startswith("error: no worker can start")
