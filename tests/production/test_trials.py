"""The production trials at a small size. Only their outcomes count here, not their speed."""

import pytest

from shortlist.loadtest import Load, summarise
from shortlist.loadtest.samples import OK
from testkit import production_trials as trials
from testkit.production_models import NETWORK, TREES, WRONG, build_versions
from testkit.servers import serve


@pytest.fixture(scope="module")
def versions(ranker, tmp_path_factory):
    """The network is wide so that requests queue up behind it."""
    return build_versions(tmp_path_factory.mktemp("versions"), ranker.path, 500, 300, (1024, 512))


def test_swaps_fail_no_request_and_mix_no_versions(versions, tmp_path):
    versions.publish(tmp_path, TREES)
    with (
        serve(tmp_path, "--poll-seconds", 0.05, "--max-queue-seconds", 60) as server,
        trials.harness(server, versions) as loader,
    ):
        load = Load(concurrency=2, warmup=0, deadline=60)
        summary = summarise(trials.swap(server, loader, versions, tmp_path, load, range(2, 8)).run)
    assert summary.errors == {} and WRONG not in summary.versions
    assert {"2", "3", "4", "5", "6"} <= summary.versions.keys()


def test_overload_is_refused_by_name_and_passes(versions, tmp_path):
    versions.publish(tmp_path, NETWORK)
    with serve(tmp_path, "--max-queue", 4) as server, trials.harness(server, versions) as loader:
        during = summarise(loader.run(Load(concurrency=64, duration=1, warmup=0, deadline=60)))
        after = summarise(loader.run(Load(concurrency=1, duration=0.5, warmup=0)))
    assert during.errors.keys() == {"RESOURCE_EXHAUSTED"} and during.versions.keys() == {"2"}
    assert after.errors == {} and after.versions.keys() == {"2"}


def test_a_killed_worker_fails_only_its_calls_and_is_replaced(versions, tmp_path):
    versions.publish(tmp_path, TREES)
    with (
        serve(tmp_path, "--max-queue-seconds", 60, workers=2) as server,
        trials.harness(server, versions) as loader,
    ):
        before = set(server.worker_pids())
        killed = trials.kill_worker(server, loader)
        workers = set(server.worker_pids())
    summary, samples = summarise(killed.run), killed.run.samples
    assert len(workers) == 2 and len(workers & before) == 1
    assert summary.errors.keys() <= {"UNAVAILABLE"} and summary.versions.keys() == {"1"}
    # A caller's next call can go out before its gRPC library has dropped the dead connection.
    assert sum(summary.errors.values()) <= 2 * trials.CALLERS
    assert samples.having(OK)[samples.due > killed.at].any()


def test_sigterm_answers_every_accepted_call(versions, tmp_path):
    versions.publish(tmp_path, NETWORK)
    with (
        serve(tmp_path, "--max-queue-seconds", 60, "--drain-delay", 1) as server,
        trials.harness(server, versions) as loader,
    ):
        stopped = trials.terminate(server, loader)
    assert stopped.in_flight().any() and not stopped.lost().any(), stopped.run.samples.details
    assert server.process.returncode == 0
