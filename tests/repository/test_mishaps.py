"""All workers serve the last good state, whatever befalls the repository or TMPDIR."""

import resource
import shutil
import time
import urllib.error
import urllib.request

import psutil
import pytest

from testkit.servers import serve, wait_for
from tests.repository.served import REMOVAL_SECONDS

LONGER = 2 * REMOVAL_SECONDS


@pytest.fixture
def rolled_back(model, publish):
    publish(model.folder / "2", 2)
    model.reaches("2", "serving")
    model.route('default = "stable"\n[labels]\nstable = 1\n')
    model.reaches("1", "serving")
    return model


def holds(model, answer, seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        assert model.answers() == answer
        time.sleep(0.02)


def is_ready(server):
    try:
        return urllib.request.urlopen(f"http://{server.http_address}/v2/health/ready").status == 200
    except urllib.error.HTTPError:
        return False


def test_an_empty_repository_changes_nothing_even_for_new_workers(rolled_back):
    model, root = rolled_back, rolled_back.folder.parent
    answered = model.server.metric("shortlist_version_requests_total", model=model.folder.name)
    away = root.rename(root.with_name("away"))
    holds(model, ("1", 1), 0.1)
    root.mkdir()
    holds(model, ("1", 1), LONGER)
    before = model.server.metric("shortlist_version_requests_total", model=model.folder.name)
    model.workers.restart_each()
    after = model.server.metric("shortlist_version_requests_total", model=model.folder.name)
    assert answered < before == after
    assert (model.answers(), model.answers(version=2)) == (("1", 1), ("2", 2))
    assert is_ready(model.server)

    # It comes back piece by piece, the routing last.
    routing = (away / model.folder.name / "routing.toml").rename(away.with_name("routing"))
    away.rename(root)
    for piece in range(8):
        (model.folder / "notes.md").write_text(str(piece))
        holds(model, ("1", 1), REMOVAL_SECONDS / 4)
    routing.rename(model.folder / "routing.toml")
    holds(model, ("1", 1), REMOVAL_SECONDS / 4)


def test_a_truncated_or_mistyped_routing_file_undoes_no_rollback(rolled_back, publish):
    model = rolled_back
    publish(model.folder / "3", 3)
    for text, words in [("", "is empty"), ("\0" * 9, "expected TOML"), ("defualt = 1", "defualt")]:
        model.route(text)
        wait_for(lambda: words in model.reaches("routing.toml", "failed").reason)  # noqa: B023
        assert model.answers() == ("1", 1)
    model.workers.restart_each()
    assert model.answers() == model.answers(version="stable") == ("1", 1)

    model.route('default = "stable"\n[labels]\nstable = 11\n')
    assert "not there" in model.reaches("11", "failed").reason
    assert model.answers() == model.answers(version="stable") == ("1", 1)


def test_no_version_is_promoted_past_a_routing_file_that_cannot_be_read(model, publish):
    model.route("[canary]\nversion = 2\nshare = 5\n")
    model.reaches("routing.toml", "failed")
    publish(model.folder / "2", 2)
    model.reaches("2", "ready")
    assert model.answers() == ("1", 1)


def test_a_rollback_waits_for_no_compile(model, publish, ranker):
    for number in 2, 3:
        publish(model.folder / str(number), number)
    wait_for(lambda: set(model.status()) == {"2", "3"})
    (model.folder / "4").mkdir()
    shutil.copy(ranker.path, model.folder / "4")

    def compilers():
        return [c for pid in model.workers.pids for c in psutil.Process(pid).children()]

    def compiler():
        return [c for c in compilers() if "repository.compiling" in " ".join(c.cmdline())]

    (held,) = wait_for(compiler)
    held.suspend()
    for version in "2", "1":
        model.route(f"default = {version}")
        model.reaches(version, "serving")
    assert model.status()["4"].state == "loading"
    shutil.rmtree(model.folder / "4")
    wait_for(lambda: not compilers())


def test_a_cleaned_temporary_folder_is_made_again(rolled_back):
    model = rolled_back
    (folder,) = model.server.log_file.parent.glob("shortlist-*")
    (model.folder / "1" / "manifest.json").write_text("{")
    shutil.rmtree(folder, ignore_errors=True)
    time.sleep(0.2)
    wait_for(lambda: folder.exists() and not list(folder.glob(".*.partial")))
    model.workers.kill(model.workers.pids[0])
    model.workers.connect()
    assert model.answers() == ("1", 1)


def test_workers_return_when_all_died_with_the_temporary_folder(rolled_back, publish):
    model = rolled_back
    (folder,) = model.server.log_file.parent.glob("shortlist-*")
    answered = model.server.metric("shortlist_requests_total", status="ok")
    shutil.rmtree(folder, ignore_errors=True)
    for pid in model.workers.pids:
        model.workers.kill(pid)
    model.workers.connect()
    assert model.server.metric("shortlist_requests_total", status="ok") == answered
    assert model.answers() == ("1", 1)
    publish(model.folder / "3", 3)
    model.reaches("3", "ready")


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_version_that_met_a_full_disk_is_tried_again(model, publish):
    def limit(size):
        for pid in model.workers.pids:
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    limit(100)
    try:
        publish(model.folder / "2", 2)
        assert "too large" in model.reaches("2", "failed").reason
        assert model.answers() == ("1", 1)
    finally:
        limit(resource.RLIM_INFINITY)
    model.reaches("2", "serving")


def test_a_server_is_not_ready_until_it_serves_what_it_should(publish, tmp_path):
    publish(tmp_path / "a/1", 1)
    publish(tmp_path / "b/1", 1)
    (tmp_path / "b/routing.toml").write_text("default = ")
    with serve(tmp_path, "--poll-seconds", 0.05) as server:
        assert not is_ready(server)
        (tmp_path / "b/routing.toml").write_text("default = 1")
        wait_for(lambda: is_ready(server))

        # A new model that is broken must not take every running server out of service.
        publish(tmp_path / ".c/1", 1)
        (tmp_path / ".c/routing.toml").write_text("default = ")
        (tmp_path / ".c").rename(tmp_path / "c")
        wait_for(lambda: server.metric("shortlist_version", model="c", state="failed"))
        assert is_ready(server)
