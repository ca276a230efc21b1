import subprocess
import sys
from collections import defaultdict

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from shortlist.errors import InputError
from shortlist.features.declarations import declare
from shortlist.features.events.files import EventFile
from shortlist.features.events.ingest import StoreTarget, ingest
from shortlist.features.events.mapping import Reading
from shortlist.features.history import replay
from shortlist.features.item_attributes import as_catalog
from shortlist.features.logs.writer import write_file
from shortlist.features.replaying import scratch
from shortlist.features.replaying.files import write_replay
from tests.features.support import open_at, read

FEATURES = """
session.clicked = {action = "click", length = 4, pad = -1}
counter.item_clicks_1h = {action = "click", by = "item", window = "1h"}
counter.item_clicks_7d = {action = "click", by = "item", window = "7d"}
counter.user_watch_1d = {action = "view", by = "user", window = "1d", sum = "watch_time"}
counter.user_tab_3d = {action = "view", by = ["user", "tab"], window = "3d"}
"""
DECLARED = declare(FEATURES)
T = 1_650_000_000
CSV = f"time,user,item,action,tab\n{T + 60},1,8,click,a\n{T},1,7,click,a\n{T + 60},1,7.0,view,a\n"


def test_a_row_sees_neither_itself_nor_the_future():
    events = pd.DataFrame({"time": [T + 20, T, T + 10, T + 10], "item": [7, 7, 7, 8]})
    events = events.assign(user=1, action="click", tab=0)
    values = replay(DECLARED, events)
    assert values["item_clicks_1h"].tolist() == [2, 0, 1, 0]
    assert values["clicked"][:, :3].tolist() == [[8, 7, 7], [-1] * 3, [7, -1, -1], [7, -1, -1]]
    assert replay(DECLARED, events, delay=15)["item_clicks_1h"].tolist() == [1, 0, 0, 0]
    assert not replay(DECLARED, [], events)["user_tab_3d"].any()


def test_the_command_adds_features_and_attributes_to_a_files_rows(tmp_path):
    toml = FEATURES + 'session.authors = {action = "click", length = 2, attribute = "author"}'
    (tmp_path / "features.toml").write_text(toml)
    (tmp_path / "events.csv").write_text(CSV)
    (tmp_path / "items.csv").write_text("item_id,author\n7,70\n8,80\n")
    words = ["replay", ".", "events.csv", "--items", "items.csv", "-o", "rows.parquet"]
    subprocess.run([sys.executable, "-m", "shortlist", *words], cwd=tmp_path, check=True)
    rows = pd.read_parquet(tmp_path / "rows.parquet")
    assert rows.action.tolist() == ["click", "click", "view"]
    assert rows.item_clicks_1h.tolist() == [0, 0, 1]
    assert np.stack(rows.authors).tolist() == [[70, 0], [0, 0], [70, 0]]


@pytest.mark.parametrize(
    ("last", "reason"),
    [
        (f"{2 * T},1,7,click,a", "row 4.*future"),
        (f"{T},,7,click,a", "row 4.*column 'user'"),
        ("01/02/2022,1,7,click,a", "'time'"),
    ],
)
def test_nothing_is_ingested_from_a_file_with_a_bad_row(tmp_path, last, reason):
    (tmp_path / "events.csv").write_text(CSV + last)
    with pytest.raises(InputError, match=reason):
        ingest(EventFile(tmp_path / "events.csv", DECLARED, Reading()), None, False)


LIKE = {"time": [T], "user": ["1"], "item": ["7"], "action": ["like"], "liked": [1.0]}
LATER_LIKE = LIKE | {"time": [T + 9], "item": ["8"], "request_id": ["r"]}
LIKED = declare('session.liked = {action = "like", length = 2}')


@pytest.mark.parametrize("given", ["copied", "copied/*.parquet"])
def test_an_event_log_of_two_releases_is_replayed_under_any_name(tmp_path, given):
    write_file(tmp_path / "copied/1.parquet", pa.table(LIKE))
    write_file(tmp_path / "copied/2.parquet", pa.table(LATER_LIKE))
    log = EventFile(tmp_path / given, LIKED, Reading())
    write_replay(LIKED, log, log, as_catalog(None), 0, tmp_path / "rows.parquet")
    rows = pd.read_parquet(tmp_path / "rows.parquet")
    assert np.stack(rows.liked).tolist() == [[0, 0], [7, 0]]
    assert rows.event_liked.tolist() == [1, 1]


def test_other_files_must_agree_in_columns_and_keep_their_names(tmp_path):
    pd.DataFrame(LIKE).to_parquet(tmp_path / "1.parquet")
    own = EventFile(tmp_path, LIKED, Reading())
    with pytest.raises(InputError, match="'liked' already"):
        write_replay(LIKED, own, own, as_catalog(None), 0, tmp_path / "rows.csv")
    pd.DataFrame(LATER_LIKE).to_parquet(tmp_path / "2.parquet")
    with pytest.raises(InputError, match="same columns"):
        EventFile(tmp_path, LIKED, Reading())


def test_json_lines_with_nested_fields_and_written_times(tmp_path):
    line = '{"id": 1, "time": "2022-04-15T05:20:00Z", "user": "a", "item": 7, "action": "view", '
    (tmp_path / "events.jsonl").write_text(line + '"fields": {"watch_time": 2.5, "tab": 3}}\n')
    [(_, events, _)] = EventFile(tmp_path / "events.jsonl", DECLARED, Reading()).batches()
    assert (events.times, events.amounts["watch_time"], events.codes["tab"]) == (T, 2.5, 3)


def test_kuairand_matches_a_brute_force_computation(data, tmp_path):
    reading = Reading(
        {"item": "video_id", "time": "time_ms", "watch_time": "play_time_ms"},
        {"view": "", "click": "is_click"},
    )
    state = open_at(tmp_path, FEATURES)
    done, newest, _ = ingest(
        EventFile(data / "kuairand/log.parquet", DECLARED, reading), StoreTarget(state), False
    )
    log = pd.read_parquet(data / "kuairand/log.parquet").rename(columns={"video_id": "item_id"})
    log = log.assign(time=log.time_ms / 1000, watch_time=log.play_time_ms, action="view")
    assert done.recorded == len(log) + log.is_click.sum()

    rows = log.sample(300, random_state=0)
    events = pd.concat([log, log[log.is_click == 1].assign(action="click")])
    replayed = replay(DECLARED, events, rows)
    by_user, by_item = defaultdict(list), defaultdict(list)
    for row in log[log.user_id.isin(rows.user_id) | log.item_id.isin(rows.item_id)].itertuples():
        by_user[row.user_id].append(row)
        by_item[row.item_id].append(row)

    def check(values, row, now):
        def within(name, window, pairs):
            near, far = (
                sum(amount for at, amount in pairs if now - reach <= at < now)
                for reach in (window * 11 / 12, window * 13 / 12)
            )
            assert near * (1 - 1e-6) <= values[name] <= far * (1 + 1e-6), name

        own = sorted(by_user[row.user_id], key=lambda seen: seen.time)
        clicked = [seen.item_id for seen in own if seen.is_click and seen.time < now]
        assert values["clicked"].tolist() == (clicked[::-1] + [-1] * 4)[:4]
        clicks = [(seen.time, seen.is_click) for seen in by_item[row.item_id]]
        within("item_clicks_1h", 3600, clicks)
        within("item_clicks_7d", 7 * 86400, clicks)
        within("user_watch_1d", 86400, [(seen.time, seen.watch_time) for seen in own])
        within("user_tab_3d", 3 * 86400, [(seen.time, seen.tab == row.tab) for seen in own])

    end = newest + 1
    for at, row in enumerate(rows.itertuples()):
        check({name: values[at] for name, values in replayed.items()}, row, row.time)
        values = read(state, int(row.user_id), [row.item_id], end, tab=int(row.tab))
        check(values | {n: values[n][0] for n in ("item_clicks_1h", "item_clicks_7d")}, row, end)
    state.close()


def test_a_sum_depends_only_on_the_events_in_its_window():
    events = pd.DataFrame({"user": [0, 0, 0, 1, 1], "watch_time": [9e17, 1.5, 0, 0.25, 0]})
    events = events.assign(time=T + np.array([0, 3, 3.1, 3, 3.1]) * 86400, item=1, tab=0)
    values = replay(DECLARED, events.assign(action="view"))
    assert values["user_watch_1d"].tolist() == [0, 0, 1.5, 0, 0.25]


def test_a_field_that_events_lack_comes_from_their_items():
    events = [{"time": T + n, "user": 1, "item": n, "action": "view"} for n in range(4)]
    events[1]["tab"] = "a"
    items = {"item_id": [0, 1, 2, 3], "tab": ["a", "b", "b", "a"]}
    assert replay(DECLARED, events, items=items)["user_tab_3d"].tolist() == [0, 1, 0, 2]


def test_events_in_many_parts_on_disk_give_what_they_give_in_memory(tmp_path, monkeypatch):
    declared = declare(FEATURES + 'counter.all = {action = "view", by = [], window = "1d"}')
    rng, count = np.random.default_rng(0), 3000
    sizes = {"id": 9000, "time": 400_000, "user": 30, "item": 50, "tab": 3, "watch_time": 99}
    events = pd.DataFrame({name: rng.integers(size, size=count) for name, size in sizes.items()})
    events = events.assign(time=events.time + T, action=rng.choice(["view", "click"], count))
    expected = replay(declared, events)
    (tmp_path / "events").mkdir()
    for start in range(0, count, 200):
        events[start : start + 200].to_parquet(tmp_path / f"events/{start}.parquet", index=False)
    monkeypatch.setattr(scratch, "PART_ROWS", 300)
    file = EventFile(tmp_path / "events", declared, Reading())
    write_replay(declared, file, file, as_catalog(None), 0, tmp_path / "rows.parquet")
    rows = pd.read_parquet(tmp_path / "rows.parquet")
    for name, values in expected.items():
        np.testing.assert_array_equal(np.stack(rows[name]), values, name)
