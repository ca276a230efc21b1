"""What the logs hold after unusual calls."""

import asyncio
import time

import numpy as np
import pandas as pd
import pytest

import shortlist
from shortlist.features.events.frames import event_frame
from shortlist.server.live_features import open_live
from shortlist.server.settings import Settings
from testkit.servers import serve
from tests.features.test_serving import command

EVENT = {"id": "e", "user": 1, "item": 0, "action": "like"}


def test_an_event_is_logged_though_its_caller_gave_up(tmp_path):
    (tmp_path / "features.toml").write_text('session.liked = {action = "like", length = 3}')

    async def give_up_and_retry():
        live = open_live(Settings(tmp_path, request_log=tmp_path / "log"))
        events = event_frame(EVENT | {"time": time.time()})

        def give_up():
            asyncio.get_running_loop().call_soon(call.cancel)
            return events

        call = asyncio.create_task(live._record(give_up, 1))
        with pytest.raises(asyncio.CancelledError):
            await call
        assert (await live._record(lambda: events, 1)).duplicates == 1
        await live.close()

    asyncio.run(give_up_and_retry())
    assert pd.read_parquet(tmp_path / "log/_events").id.tolist() == ["e"]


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
