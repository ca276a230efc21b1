"""State and logs that version 0.1 wrote. Its own answers are in expected.json."""

import gzip
import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from shortlist.features.logs.event_log import EventLog
from shortlist.features.state.feature_state import open_state
from testkit.stores import Redis
from tests.features.support import DECLARED, event, open_at, read, record
from tests.features.test_logs import record_logged, samples

FILES = Path(__file__).with_name("format1")
EXPECTED = json.loads((FILES / "expected.json").read_text())


def unpacked(name):
    return gzip.decompress((FILES / name).read_bytes())


def check_whole(*places):
    for user, expected in EXPECTED["users"]:
        with closing(open_state(*places)) as state:
            assert not record(state, [event(4), event("e149")]).any()
            values = read(state, user, EXPECTED["items"], EXPECTED["at"])
            assert {name: array.tolist() for name, array in values.items()} == expected
            state.forget(user)
            values = read(state, user, EXPECTED["items"], EXPECTED["at"])
            assert (values["viewed"][0], values["watched"], values["by_pair"].sum()) == (-1, 0, 0)


@pytest.fixture(autouse=True)
def _while_it_was_alive(monkeypatch):
    """The files hold the times at which their records expire."""
    monkeypatch.setattr("time.time", lambda: 1_800_000_000.0)


def test_the_default_state_in_a_repository_and_its_cold_store_open_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "home"))
    for folder, name in ("repo/.state", "hot"), ("cold", "cold"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "data.mdb").write_bytes(unpacked(f"{name}.mdb.gz"))
    shutil.copy(FILES / "features.toml", tmp_path / "repo")
    check_whole(tmp_path / "repo", None, str(tmp_path / "cold"))


def test_a_state_in_valkey_opens_whole():
    with Redis() as server:
        for key, value in json.loads(unpacked("valkey.json.gz")).items():
            server.call("SET", bytes.fromhex(key), bytes.fromhex(value), "EX", 600)
        check_whole(FILES, server.url)
        assert server.call("KEYS", "shortlist:1:*") == []


def test_a_log_is_read_with_later_files_though_a_number_came_in_a_list(tmp_path):
    folder = shutil.copytree(FILES / "log", tmp_path / "log")
    with closing(open_at(tmp_path / "state")) as state:
        with closing(EventLog(folder, DECLARED, state.hot)) as log:
            record_logged(state.hot, log, [event("later", request_id="r")])
        rows = samples(folder, folder / "_events", tmp_path)
    assert rows[["bid", "label_view"]].values.tolist() == [[1, 1], [2, 1]]
