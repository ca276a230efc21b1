"""What the logs hold after unusual calls."""

import stat
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import shortlist
from shortlist.errors import UnavailableError
from shortlist.features.declarations import Declarations
from shortlist.features.events.checking import read_events
from shortlist.features.events.files import EventFile
from shortlist.features.events.frames import event_frame
from shortlist.features.events.mapping import Reading
from shortlist.features.logs import writer
from shortlist.features.logs.erasing import erase_users
from shortlist.features.logs.event_log import EventLog
from shortlist.features.logs.request_log import RequestLog
from shortlist.features.logs.samples import Labelling, write_samples
from shortlist.features.replaying.files import read_past
from shortlist.features.replaying.scratch import Scratch
from shortlist.features.state.feature_state import State
from shortlist.inputs.request import Call, as_request
from shortlist.results import Scores
from shortlist.schema import Input, Schema
from testkit.servers import serve
from tests.features.support import DECLARED, event, open_at
from tests.features.test_serving import command

EVENT = {"id": "e", "user": 1, "item": 0, "action": "like"}


def record_logged(store, log, events):
    frame = event_frame(events)
    checked = read_events(frame, DECLARED)
    State(DECLARED, store).record(replace(checked, log_rows=log.rows(frame, checked)), log)


def log_requests(folder, *requests):
    log = RequestLog(folder)
    for request in requests:
        scores = Scores(np.zeros(request.rows), versions={"feed": "1"})
        log.offer(Call("feed", request), request, scores, Schema((Input("bid"),)))
    log.close()


def samples(log, events, tmp_path):
    if not isinstance(events, Path):
        pd.DataFrame(events).to_parquet(events := tmp_path / "events.parquet")
    past = read_past(EventFile(events, Declarations(), Reading()), Scratch(), ["request_id"])
    write_samples(log, past, Labelling(["view"], 3600), tmp_path / "rows.parquet")
    return pd.read_parquet(tmp_path / "rows.parquet").sort_values("request_time")


@pytest.mark.parametrize("failing", ["disk", "store"])
def test_each_event_reaches_the_log_once_after_a_failure(store, tmp_path, monkeypatch, failing):
    def fail(*_):
        raise OSError("no space") if failing == "disk" else UnavailableError("down")

    events = [event(number) for number in range(30)]
    with monkeypatch.context() as patch:
        patch.setattr(*((writer, "write_file") if failing == "disk" else (store, "logged")), fail)
        log = EventLog(tmp_path / "log", DECLARED, store)
        record_logged(store, log, events[:20])
        log.close()
    log = EventLog(tmp_path / "log", DECLARED, store)
    record_logged(store, log, events[10:] * 2)
    log.close()
    assert sorted(pd.read_parquet(tmp_path / "log/_events").id.astype(int)) == list(range(30))


def test_an_event_labels_the_request_that_it_names_or_else_all_that_it_follows(tmp_path):
    asked = [as_request({"bid": [1.0]}, ids=[7], user=n // 2, request_id=f"r{n}") for n in range(6)]
    before = time.time()
    log_requests(tmp_path / "log", *asked)
    events = [
        event("early clock", 60, user=0, request_id="r1"),
        event("whole second", user=1, time=int(time.time())),
        event("before", user=2, time=int(before) - 1),
    ]
    rows = samples(tmp_path / "log", events, tmp_path).set_index("request_id").sort_index()
    assert rows.label_view.tolist() == [0, 1, 1, 1, 0, 0]


def test_log_files_are_private_and_a_user_can_be_erased_from_them(tmp_path):
    (folder := tmp_path / "log").mkdir(0o755)
    log_requests(folder, *(as_request({"bid": [[1.0]]}, ids=[7], user=u) for u in (1, "1", "01")))
    state = open_at(tmp_path / "state")
    for user in 1, "01":
        log = EventLog(folder, DECLARED, state.hot)
        record_logged(state.hot, log, [event(user, user=user)])
        log.close()
    state.close()
    assert erase_users(folder, [1, 5]) == 3
    rows = samples(folder, folder / "_events", tmp_path)
    assert rows[["user_id", "bid", "label_view"]].values.tolist() == [["01", 1.0, 1]]
    assert pd.read_parquet(folder / "_events").user.tolist() == ["01"]
    assert {stat.S_IMODE(file.stat().st_mode) for file in folder.rglob("*.parquet")} == {0o600}


def test_requests_with_a_profile_in_place_of_an_id_replay_and_join(tmp_path):
    import lightgbm

    x = pd.DataFrame(np.random.default_rng(0).random((200, 2)), columns=["age", "price"])
    model = lightgbm.train({"verbose": -1, "num_threads": 1}, lightgbm.Dataset(x, x.sum(axis=1)), 5)
    users, items = {"user_id": [1], "age": [0.2]}, {"item_id": [0], "price": [0.7]}
    shortlist.compile(model, tmp_path / "feed", users=users, items=items)
    with (
        serve(tmp_path / "feed", "--request-log", tmp_path / "log") as server,
        shortlist.Client(server.address) as client,
    ):
        client.score("feed", ids=[0], context={"age": 0.9})
        client.score("feed", {"price": [0.1]}, user=1)
        client.score("feed", ids=[0], user=1)

    for file in (tmp_path / "log/feed/1").iterdir():
        command("score", tmp_path / "feed", file, "-o", tmp_path / file.name)
        rows = pd.read_parquet(tmp_path / file.name)
        assert rows.score.tolist() == rows.served_score.tolist()

    pd.DataFrame([EVENT | {"time": time.time()}]).to_csv(tmp_path / "events.csv", index=False)
    command("samples", tmp_path / "log", tmp_path / "events.csv", "-o", tmp_path / "rows.parquet")
    rows = pd.read_parquet(tmp_path / "rows.parquet").sort_values("request_time")
    assert rows.label_like.tolist() == [0, 0, 1]


def test_samples_joins_the_logs_of_callers_that_spell_values_differently(tmp_path):
    import catboost

    x = pd.DataFrame({"color": ["3", "red"] * 20, "new": [0, 0, 1, 1] * 10})
    model = catboost.CatBoostRegressor(5, verbose=False, thread_count=1, allow_writing_files=False)
    model.fit(x, x.new + (x.color == "3"), cat_features=["color"])
    shortlist.compile(model, tmp_path / "feed")
    with (
        serve(tmp_path / "feed", "--request-log", tmp_path / "log") as server,
        shortlist.Client(server.address) as client,
    ):
        client.score("feed", {"color": [3], "new": [True]})
        client.score("feed", {"color": ["3"], "new": [1]})

    assert len({file.name[:8] for file in (tmp_path / "log/feed/1").iterdir()}) == 2
    pd.DataFrame([EVENT | {"time": time.time()}]).to_csv(tmp_path / "events.csv", index=False)
    command("samples", tmp_path / "log", tmp_path / "events.csv", "-o", tmp_path / "rows.parquet")
    rows = pd.read_parquet(tmp_path / "rows.parquet")
    assert rows.color.tolist() == ["3", "3"] and rows.new.tolist() == [1, 1]
