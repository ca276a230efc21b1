import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import lmdb
import pytest

from shortlist.errors import InputError, UnavailableError
from shortlist.stores.lmdb_folder import LmdbFolder
from shortlist.stores.places import is_url, state_place


@pytest.fixture(autouse=True)
def _home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "home"))


def put(folder, value):
    store = LmdbFolder(Path(folder))
    with store.begin(write=True) as transaction:
        before = transaction.replace(b"key", value)
    store.close()
    return before


@pytest.mark.parametrize("first", ["current", "one"])
def test_the_default_state_outlives_the_folder_behind_a_link(tmp_path, monkeypatch, first):
    for name in "one", "two", "other":
        (tmp_path / name).mkdir()
    current = tmp_path / "current"
    current.symlink_to("one")
    put(state_place(tmp_path / first), b"1")
    assert put(state_place(tmp_path / "one"), b"2") == b"1"
    assert put(state_place(current), b"3") == b"2"
    current.unlink()
    current.symlink_to("two")
    shutil.rmtree(tmp_path / "one")
    monkeypatch.chdir(current)
    monkeypatch.setenv("PWD", str(current))
    assert put(state_place(Path()), b"4") == b"3"
    assert put(state_place(tmp_path / "other"), b"5") is None


def test_a_state_inside_the_repository_is_carried_over_once(tmp_path):
    put(tmp_path / "repo/.state", b"old")
    assert put(state_place(tmp_path / "repo"), b"new") == b"old"
    assert put(state_place(tmp_path / "repo"), b"newer") == b"new"


@pytest.mark.parametrize(
    "place",
    ["redis:/:hunter2@h/0", "redis//:hunter2@h", ":hunter2@h:6379", "http://:hunter2@h", "h:6379"],
)
def test_a_mistyped_url_is_not_a_folder_and_is_not_printed(place):
    with pytest.raises(InputError, match="redis://") as refusal:
        is_url(place)
    assert "hunter2" not in str(refusal.value)


def test_two_containers_with_one_process_id_are_named_as_the_cause(tmp_path):
    container = ["unshare", "--pid", "--fork", "--kill-child", sys.executable, "-c"]
    if not shutil.which("unshare") or subprocess.run([*container, ""]).returncode:
        pytest.skip("PID namespaces cannot be made here")
    opening = (
        "from pathlib import Path; from shortlist.stores.lmdb_folder import LmdbFolder\n"
        f"store = LmdbFolder(Path({str(tmp_path)!r})); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*container, opening], **pipes) as first:
        first.stdout.readline()
        second = subprocess.run([*container, opening], capture_output=True, text=True, input="\n")
        first.communicate(b"\n")
    assert "same process id (1)" in second.stderr


def test_a_folder_takes_writes_again_after_its_root_page_could_not_be_written(tmp_path):
    store = LmdbFolder(tmp_path)
    environment = store.environment

    def panic(write):
        raise lmdb.PanicError("MDB_PANIC")

    store.environment = SimpleNamespace(begin=panic, close=environment.close)
    with pytest.raises(UnavailableError, match="MDB_PANIC"), store.begin():
        pass
    with store.begin(write=True) as transaction:
        assert transaction.put(b"key", b"value")
    store.close()
