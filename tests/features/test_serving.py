"""Live features through real servers, clients and commands."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count
from types import SimpleNamespace

import grpc
import numpy as np
import pandas as pd
import pytest
from google.protobuf.json_format import MessageToDict, ParseDict

import shortlist
from shortlist.errors import ForbiddenError, InputError, NotFoundError, UnavailableError
from shortlist.v1 import features_pb2 as pb
from testkit.servers import serve, wait_for
from testkit.stores import Redis

FEATURES = """
session.liked = {action = "like", length = 3}
session.liked_authors = {action = "like", length = 3, attribute = "author"}
counter.item_clicks_1h = {action = "click", by = ["item"], window = "1h"}
counter.user_clicks_1d = {action = "click", by = ["user"], window = "1d"}
counter.user_author_7d = {action = "click", by = ["user", "author"], window = "7d"}
"""
INPUTS = ["quality", "item_clicks_1h", "user_clicks_1d", "user_author_7d", "bid"]
PIPELINE = """
top_k = 2
[[stage]]
model = "feed"
"""
_numbers = count()


def event(action="click", user=1, item=7, **fields):
    unique = f"e{next(_numbers)}"
    return {
        "id": unique,
        "time": time.time(),
        "user": user,
        "item": item,
        "action": action,
    } | fields


def command(*words):
    done = subprocess.run(
        [sys.executable, "-m", "shortlist", *map(str, words)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def post(server, path, body, token="full"):
    request = urllib.request.Request(
        f"http://{server.http_address}{path}",
        json.dumps(body).encode(),
        {"Authorization": f"Bearer {token * 8}"},
    )
    try:
        with urllib.request.urlopen(request, timeout=60) as reply:
            return reply.status, json.load(reply)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)


@pytest.fixture(scope="module")
def feed(tmp_path_factory):
    """Item n has the quality n / 100 and the author n % 10."""
    import catboost

    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("repository")
    x = np.column_stack([rng.random(300), rng.integers(0, 4, (300, 3)), rng.random(300)])
    model = catboost.CatBoostRegressor(
        iterations=30, depth=3, verbose=False, thread_count=1, allow_writing_files=False
    )
    model.fit(catboost.Pool(x, x.sum(axis=1), feature_names=INPUTS))
    ids = np.arange(100)
    items = {"item_id": ids, "quality": ids / 100, "author": ids % 10}
    shortlist.compile(model, folder / "feed/1", items=items, attributes=["author"])
    (folder / "cascade/1").mkdir(parents=True)
    (folder / "cascade/1/pipeline.toml").write_text(PIPELINE)
    (folder / "features.toml").write_text(FEATURES)
    return SimpleNamespace(folder=folder, predict=model.predict)


@pytest.fixture(scope="module")
def server(feed):
    tokens = {"SHORTLIST_TOKENS": "full" * 8, "SHORTLIST_READ_TOKENS": "read" * 8}
    with serve(feed.folder, workers=2, env=tokens) as running:
        yield running


@pytest.fixture
def client(server):
    with shortlist.Client(server.address, token="full" * 8) as opened:
        yield opened


def test_the_next_ranking_reflects_an_event(client, feed):
    def check(live, **context):
        scores = client.score("feed", ids=[17, 27, 31], user=10, context={"bid": 0.5, **context})
        rows = [[item / 100, *row, 0.5] for item, row in zip([17, 27, 31], live, strict=True)]
        np.testing.assert_allclose(scores, feed.predict(rows), atol=1e-6)

    check([[0, 0, 0]] * 3)
    assert client.record([event(user=10, item=17), event(user=11, item=17)]).flags == ()
    assert client.record(event(user=11, item=1017)).flags == ("counter_key_missing",)
    check([[2, 1, 1], [0, 1, 1], [0, 1, 0]])
    check([[3, 1, 1], [3, 1, 1], [3, 1, 0]], item_clicks_1h=3)
    check([[2, 1, 0], [0, 1, 0], [0, 1, 0]], author=4)
    ranking = client.rank("cascade", ids=[31, 17, 27], user=10, context={"bid": 0.5})
    assert (ranking.ids[:2], ranking.flags) == ([17, 27], ())
    assert client.rank("feed", ids=[17], context={"bid": 0.5}).flags == ("no_user",)


def test_a_bare_matrix_holds_the_inputs_that_are_not_live_or_all_of_them(client, feed):
    client.record(event(user=12, item=40, author=0))
    scores = client.score("feed", np.array([[0.9]]), ids=[40], user=12)
    np.testing.assert_allclose(scores, feed.predict([[0.4, 1, 1, 1, 0.9]]), atol=1e-6)
    whole = np.array([[0.1, 3, 2, 0, 0.2]])
    np.testing.assert_allclose(client.score("feed", whole), feed.predict(whole), atol=1e-6)
    with pytest.raises(InputError, match="counted by"):
        client.score("feed", {"quality": [0.1], "bid": [0.2]}, user=12)


def test_features_gives_those_whose_keys_are_known(client):
    old = {"id": "old", "time": 1650000000.0, "user": 42, "item": 7, "action": "like"}
    receipt = client.record([old, old, old | {"id": "x", "action": "click", "author": 7}])
    assert (receipt.recorded, receipt.duplicates) == (2, 1)

    def read(**arguments):
        return {name: array.tolist() for name, array in client.features(**arguments).items()}

    assert read(user=42, ids=[7, 9]) == {
        "liked": [7, 0, 0],
        "item_clicks_1h": [0, 0],
        "user_clicks_1d": 0,
    }
    assert read(ids=["7"], at=datetime.fromtimestamp(1650000600, UTC)) == {"item_clicks_1h": [1]}
    assert read(user=42, fields={"author": [1, 7]}, at=1650000600)["user_author_7d"] == [0, 1]
    modelled = read(user="42", ids=[87], model="cascade", at=1650000600)
    assert (modelled["liked_authors"], modelled["user_author_7d"]) == ([7, 0, 0], [1])
    assert read(user=42, at=1649999999)["liked"] == [0, 0, 0]


def test_tables_text_ids_and_the_async_client(server):
    async def run():
        async with shortlist.AsyncClient(server.address, token="full" * 8) as client:
            table = pd.DataFrame(
                [event("like", "ann", "007"), event("like", "ann", str(2**64 - 1))]
            )
            await client.record(table.assign(time=pd.to_datetime(table.time, unit="s", utc=True)))
            await client.record([])
            return await client.features(user="ann")

    assert asyncio.run(run())["liked"].tolist() == [str(2**64 - 1), "007", ""]


def test_http_and_the_plain_form_of_grpc(server):
    first = event("like", 20, 5)
    assert post(server, "/v1/events", {"events": [first]}) == (
        200,
        {"recorded": 1, "duplicates": 0},
    )
    assert post(server, "/v1/events", [first]) == (200, {"recorded": 0, "duplicates": 1})
    status, reply = post(server, "/v1/events", event(time=time.time() + 3600))
    assert (status, "future" in reply["error"]) == (400, True)
    with grpc.insecure_channel(server.address) as channel:

        def call(method, message):
            send = channel.unary_unary(f"/shortlist.v1.Features/{method}")
            return send(
                message.SerializeToString(), 60, [("authorization", f"Bearer {'full' * 8}")]
            )

        call("Record", ParseDict({"events": [event("like", 20, 6)]}, pb.RecordRequest()))
        data = call("Read", ParseDict({"user": 20}, pb.ReadRequest()))
    expected = {"features": {"liked": [6, 5, 0], "user_clicks_1d": 0}}
    assert MessageToDict(pb.ReadReply.FromString(data)) == expected
    assert post(server, "/v1/features", {"user": 20}, "read") == (200, expected)


def test_a_read_only_token_cannot_record(server):
    with shortlist.Client(server.address, token="read" * 8) as reader:
        with pytest.raises(ForbiddenError):
            reader.record([event(user=21)])
        assert post(server, "/v1/events", [event(user=21)], "read")[0] == 403
        assert reader.features(user=21)["user_clicks_1d"] == 0


def test_a_batch_with_a_bad_event_records_nothing(client):
    with pytest.raises(InputError, match=r"row 1.*future"):
        client.record([event(user=22), event(user=22, time=time.time() + 3600)])
    assert client.features(user=22)["user_clicks_1d"] == 0


def test_two_workers_that_update_one_key_lose_nothing(server, client):
    def send(batches):
        with shortlist.Client(server.address, token="full" * 8) as own:
            return sum(own.record(batch).recorded for batch in batches)

    batches = [[event(user=23, item=99) for _ in range(5)] for _ in range(40)]
    with ThreadPoolExecutor(8) as threads:
        assert sum(threads.map(send, [batches[at % 4 :: 4] for at in range(8)])) == 200
    assert client.features(ids=[99])["item_clicks_1h"] == [200]


def test_ingest_sends_a_file_once(server, client, tmp_path):
    file = tmp_path / "events.csv"
    file.write_text(
        "User_ID;video;time;clicked\n24;50;2022-04-15 05:20;1\n24;51;2022-04-15 05:21;0\n"
    )
    words = "ingest", file, "--server", server.address, "--token", "full" * 8, "--shift-to-now"
    words += "--column", "item=video", "--action", "click=clicked", "--action", "like"
    assert "recorded 3 events" in command(*words)
    assert "left out 3" in command(*words)
    values = client.features(user=24)
    assert (values["liked"].tolist(), values["user_clicks_1d"]) == ([51, 50, 0], 1)


def test_an_acknowledged_event_survives_kill_9(feed, tmp_path):
    sent, acknowledged = [], []

    def send(client):
        with suppress(shortlist.ShortlistError):
            for _ in range(5000):
                sent.append([event() for _ in range(50)])
                acknowledged.append(client.record(sent[-1]))

    with (
        serve(feed.folder, "--state", tmp_path) as doomed,
        ThreadPoolExecutor() as threads,
        shortlist.Client(doomed.address) as client,
    ):
        sending = threads.submit(send, client)
        wait_for(lambda: len(acknowledged) > 5)
        os.killpg(doomed.pid, signal.SIGKILL)
        sending.result()
    with (
        serve(feed.folder, "--state", tmp_path) as again,
        shortlist.Client(again.address) as client,
    ):
        assert client.features(ids=[7])["item_clicks_1h"] in (
            50 * len(acknowledged),
            50 * len(sent),
        )
        for batch in sent:
            client.record(batch)
        assert client.features(ids=[7])["item_clicks_1h"] == 50 * len(sent)


def test_ranking_goes_on_while_the_store_is_down(feed):
    def rank(**arguments):
        return client.rank("feed", ids=[7], user=1, context={"bid": 0.5}, **arguments)

    with (
        Redis() as redis,
        serve(feed.folder, "--state", redis.url) as server,
        shortlist.Client(server.address) as client,
    ):
        defaults = rank().scores
        client.record([event(author=7)])
        wait_for(lambda: not rank().flags)
        redis.client.config_resetstat()
        assert rank().scores != defaults
        used = redis.client.info("commandstats")
        assert (used["cmdstat_mget"]["calls"], len(used)) == (1, 2)

        for stop in lambda: redis.process.send_signal(signal.SIGSTOP), redis.stop:
            stop()
            ranking = rank()
            assert (ranking.flags, ranking.scores) == (("features_unavailable",), defaults)
        for call in lambda: client.record([event()]), lambda: client.features(user=1):
            with pytest.raises(UnavailableError, match="feature store"):
                call()
        redis.start()
        assert client.record([event()]).recorded == 1
        wait_for(lambda: not rank().flags)


def test_a_log_replays_to_the_served_scores_and_joins_with_later_events(feed, tmp_path):
    log, bids = tmp_path / "log", {"bid": [0.1, 0.5, 0.9, 0.3]}
    with (
        serve(feed.folder, "--state", tmp_path / "state", "--request-log", log) as server,
        shortlist.Client(server.address) as client,
    ):
        client.record([event(item=8, author=8)])
        first = client.rank("feed", bids, ids=[7, 8, 9, 1000], user=1)
        client.record([event(item=9, author=9), event("like", item=7), event(user=2, item=7)])
        second = client.rank("feed", bids, ids=[7, 8, 9, 10], user=1, top_k=2)
        client.score("feed", ids=[7], user="guest", context={"bid": 1})
        piped = client.rank("cascade", bids, ids=[7, 8, 9, 10], user=3)
        fresh = {"item_id": [1000], "quality": [0.8]}
        client.score("feed", ids=[1000], user=4, items=fresh, context={"bid": 1, "author": 1})

    for number, layout in enumerate({file.name[:8] for file in (log / "feed/1").iterdir()}):
        scored = tmp_path / f"{number}.parquet"
        command("score", feed.folder / "feed/1", log / f"feed/1/{layout}-*", "-o", scored)
        rows = pd.read_parquet(scored)
        assert len(rows) in (8, 1)
        np.testing.assert_array_equal(rows.score, rows.served_score)

    rows = (
        pd.read_parquet(log / "cascade/1").dropna(subset="served_rank").sort_values("served_rank")
    )
    np.testing.assert_array_equal(rows.served_score, piped.scores)
    assert rows.served_versions.unique().tolist() == ["cascade:1 feed:1"]

    command("samples", log, "-o", tmp_path / "rows.parquet")
    rows = pd.read_parquet(tmp_path / "rows.parquet").query("user_id == '1'")
    rows = rows.sort_values(["request_time", "served_rank"])
    assert rows.item_id.astype(int).tolist() == first.ids[:3] + second.ids
    assert rows.served_versions.unique().tolist() == ["feed:1"]
    assert rows.user_clicks_1d.tolist() == [1, 1, 1, 2, 2]
    assert rows.label_click.tolist() == [item == 9 for item in first.ids[:3]] + [0, 0]
    assert rows.label_like.tolist() == [item == 7 for item in first.ids[:3]] + [0, 0]


def test_a_server_without_features_says_so(ranker):
    with serve(ranker.path) as server, shortlist.Client(server.address) as client:
        with pytest.raises(NotFoundError, match=r"features\.toml"):
            client.record([event()])
        assert "features.toml" in post(server, "/v1/events", event())[1]["error"]


def test_a_misspelt_key_or_a_missing_model_is_named(server):
    assert "'user_id'" in post(server, "/v1/features", {"user_id": 1})[1]["error"]
    assert "names no model" in post(server, "/v1/rank", {"ids": [7]})[1]["error"]
