"""`shortlist loadtest` against a real server."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

import shortlist
from shortlist.client.connection import Connection
from shortlist.loadtest import GrpcTarget, Harness, Load, summarise
from shortlist.loadtest.workload import Workload
from shortlist.wire.requests import read_call
from testkit.profiles import Catalogue
from testkit.servers import serve

TOKEN = "a-token-for-these-tests-only"


@pytest.fixture(scope="module")
def server(ranker, tmp_path_factory):
    repository = tmp_path_factory.mktemp("repository")
    (repository / "ranker" / "7").mkdir(parents=True)
    shutil.copy(ranker.path, repository / "ranker" / "7")
    Catalogue(ranker).compile(repository / "feed" / "1")
    environment = {"SHORTLIST_READ_TOKENS": TOKEN}
    with serve(repository, "--max-queue-seconds", 60, env=environment) as server:
        yield server


def loadtest(server, *flags, token=TOKEN):
    usual = ["--duration", 0.5, "--warmup", 0.1, "--deadline", 60_000]
    return subprocess.run(
        [
            sys.executable,
            "-m",
            "shortlist",
            "loadtest",
            server.address,
            *map(str, [*usual, *flags]),
        ],
        capture_output=True,
        text=True,
        env={**os.environ, "SHORTLIST_TOKEN": token},
    )


def test_a_curve_is_reported_in_all_three_forms(server, tmp_path):
    data, page = tmp_path / "report.json", tmp_path / "report.html"
    flags = "--model", "ranker", "--rate", 40, "--rate", 80, "--max-p99", 60_000
    done = loadtest(server, *flags, "--json", data, "--html", page)
    assert done.returncode == 0, done.stderr
    report = json.loads(data.read_text())
    assert [run["versions"] for run in report["runs"]] == [{"ranker:7": 20}, {"ranker:7": 40}]
    run = report["runs"][report["headline"]]
    assert run["documents_per_second"] == pytest.approx(100 * run["requests_per_second"])
    assert run["documents_per_server_cpu_second"] > 0 and report["passed"]
    assert "80/s constant" in done.stdout and "PASS p99" in done.stdout
    assert page.read_text().count("<svg") == 5


def test_a_missed_threshold_sets_the_exit_code(server):
    done = loadtest(server, "--model", "feed", "--top-k", 5, "--max-p99", 0.001, "--json", "-")
    report = json.loads(done.stdout)
    assert done.returncode == 3 and "FAIL p99" in done.stderr and not report["passed"]
    assert report["runs"][0]["errors"] == {} and list(report["runs"][0]["versions"]) == ["feed:1"]


@pytest.mark.parametrize(
    ("flags", "token", "cause"),
    [
        (["--model", "absent"], TOKEN, "absent"),
        (["--model", "ranker"], "another", "token"),
        (["--model", "ranker", "--search"], TOKEN, "--max-p99"),
    ],
)
def test_a_test_that_cannot_run_says_why_and_keeps_the_old_report(
    server, tmp_path, flags, token, cause
):
    (tmp_path / "old.json").write_text("kept")
    done = loadtest(server, *flags, "--json", tmp_path / "old.json", token=token)
    assert done.returncode == 1 and cause in done.stderr and done.stderr.count("\n") == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]


def test_ids_are_made_up_only_for_a_model_that_stores_none(server):
    with shortlist.Client(server.address, token=TOKEN) as client:
        plain, feed = (
            Workload(name, ids=5).traffic(client.describe(name))[0] for name in ("ranker", "feed")
        )
    request = read_call(plain.messages[0], 100).request
    assert {request.user, *request.ids.tolist()} == set(range(5))
    assert read_call(feed.messages[0], 100).request.user.startswith("u")


def test_a_server_paused_for_a_second_shows_in_the_tail(server):
    def pause():
        time.sleep(0.3)
        os.kill(server.pid, signal.SIGSTOP)
        try:
            time.sleep(1)
        finally:
            os.kill(server.pid, signal.SIGCONT)
        time.sleep(0.3)

    workload = Workload("ranker", candidates=10)
    with shortlist.Client(server.address, token=TOKEN) as client:
        traffic, _ = workload.traffic(client.describe("ranker"))
    target = GrpcTarget(Connection(server.address, token=TOKEN), workload.method)
    with Harness(target, traffic) as harness:
        run = harness.run(Load(rate=100, duration=600, warmup=0, deadline=60), pause)
    summary = summarise(run)
    # Every request due in the pause waited for the rest of it, not just one per connection.
    assert (run.samples.latency > 0.5).sum() >= 45 and summary.errors == {}
    assert summary.latency_ms["p99"] > 800


def test_a_replay_takes_the_options_that_its_refusals_advise(server, tmp_path):
    (tmp_path / "log.csv").write_text("9,1,2,3,4,5\n9,5,4,3,2,1\n")
    flags = "--replay", tmp_path / "log.csv", "--ignore", 0, "--context", "query_len=3"
    result = loadtest(server, "--model", "ranker", *flags)
    assert result.returncode == 0, result.stderr


def test_a_terminated_test_leaves_no_partial_report(server, tmp_path):
    command = [sys.executable, "-m", "shortlist", "loadtest", server.address, "--model", "ranker"]
    flags = ["--rate", "5", "--duration", "60", "--token", TOKEN, "--json", tmp_path / "out.json"]
    with subprocess.Popen([*command, *flags]) as process:
        while process.poll() is None and not any(tmp_path.iterdir()):
            time.sleep(0.05)
        process.terminate()
    assert (process.returncode, list(tmp_path.iterdir())) == (128 + signal.SIGTERM, [])
