import time

import numpy as np
import pytest

from shortlist.features.declarations import declare
from shortlist.features.history import replay
from shortlist.features.state import totals_cache
from shortlist.features.state.archive import archive
from shortlist.features.state.feature_state import State
from shortlist.features.state.keys import ABSENT
from shortlist.features.state.stores import embedded, open_store
from testkit.servers import wait_for
from tests.features.support import event, open_at, read, record

DAY = 86400
FEATURES = """
session.liked = {action = "like", length = 5}
session.viewed = {action = "view", length = 60, pad = -1}
session.codes = {action = "view", length = 60, value = "code"}
session.ages = {action = "view", length = 3, value = "age"}
counter.views_1h = {action = "view", by = ["item"], window = "1h"}
counter.views_7d = {action = "view", by = ["item"], window = "7d"}
counter.likes_7d = {action = "like", by = ["item"], window = "7d"}
counter.watched_1d = {action = "view", by = ["user"], window = "1d", sum = "watch_time"}
counter.pair_30d = {action = ["view", "like"], by = ["item", "user"], window = "30d"}
counter.genre_1m = {action = "view", by = ["genre"], window = "1m"}
counter.all_1h = {action = "view", by = [], window = "1h"}
rate.like_rate = {numerator = "likes_7d", denominator = "views_7d", prior = 0.1, weight = 10}
"""


@pytest.fixture
def state(store):
    return State(declare(FEATURES), store)


@pytest.mark.parametrize("text", [False, True])
def test_shuffled_and_retried_batches_give_what_a_replay_gives(state, text, monkeypatch):
    monkeypatch.setattr(embedded, "FOLD_ENTRIES", 2)
    rng, now = np.random.default_rng(0), 1_650_000_000.0
    name = (lambda number: f"é{number}" if number % 2 else str(number)) if text else int
    events = [
        {
            "id": number,
            "time": now - np.exp(rng.uniform(0, np.log(40 * DAY))),
            "user": name(rng.integers(3)),
            "item": name(rng.integers(6)),
            "action": rng.choice(["view", "like", "other"], p=[0.8, 0.1, 0.1]),
            "watch_time": rng.integers(200),
        }
        | ({"genre": "jazz", "finished": True, "plays": 2} if number % 3 else {})
        for number in range(1500)
    ]
    sent = [events[at] for at in rng.permutation(np.arange(2000) % len(events))]
    new = [record(state, sent[start : start + 70]).sum() for start in range(0, len(sent), 70)]
    assert sum(new) == len(events)

    ids = [name(number) for number in range(8)]
    for user, at in (name(0), now), (name(1), now + 3000), (name(9), now):
        rows = [{"time": at, "user": user, "item": item, "genre": "jazz"} for item in ids]
        expected = replay(state.declarations, events, rows)
        for feature, values in read(state, user, ids, at).items():
            if values.dtype != expected[feature].dtype:
                assert user == name(9) or all(map(str.isdigit, expected[feature][0]))
                continue
            np.testing.assert_array_equal(*np.broadcast_arrays(values, expected[feature]), feature)


def test_a_late_event_lands_in_its_place(state):
    record(state, [event("a", 10, "like", item=1), event("b", 5, "like", item=3), event("c")])
    record(
        state, [event("d", 7, "like", item=2), event("e", 7200), event("f", 1e8, "like", item=4)]
    )
    values = read(state)
    assert values["liked"].tolist() == [3, 2, 1, 4, 0]
    assert (values["views_1h"], values["views_7d"]) == (1, 2)
    assert values["like_rate"] == pytest.approx(1 / 12)


def test_events_of_one_moment_keep_their_order(state):
    moment = event("")
    for start in 0, 20, 40:
        record(state, [moment | {"id": n, "item": n} for n in range(start, start + 20)])
    assert read(state)["viewed"].tolist() == list(range(59, -1, -1))


def test_rare_likes_outlive_frequent_views(state):
    record(state, [event("like", 9000, "like", item=5)])
    record(state, [event(number, 8000 - number, item=number) for number in range(6000)])
    values = read(state)
    assert values["liked"][0] == 5
    assert values["viewed"].tolist() == list(range(5999, 5939, -1))


def test_feedback_becomes_a_code(state):
    everything = {"finished": 1, "liked": True, "shared": True, "plays": 3, "watch_time": 500}
    feedback = [{}, {"finished": True}, {"fields": {"watch_time": 8.5, "liked": 1}}, everything]
    record(state, [event(at, at, **fields) for at, fields in enumerate(feedback)])
    assert read(state)["codes"][:5].tolist() == [1, 2, 1 + 2 + 16 * 3, 128, 0]


def test_a_retry_counts_once_within_the_window(store):
    state = State(declare(FEATURES), store)
    assert record(state, [event("a"), event("a"), event(5)]).tolist() == [True, False, True]
    assert record(state, [event("a", user=2), event("5")]).tolist() == [False, False]
    assert read(state)["views_1h"] == 2
    forgetful = State(declare('retry_window = "1s"' + FEATURES), store)
    assert record(forgetful, [event("b")]).all()
    wait_for(lambda: record(forgetful, [event("b")]).all())


def test_changed_declarations_never_reinterpret_the_state(state):
    record(state, [event("a", 7200, watch_time=30), event("b", action="like", user=7, item=1)])
    changed = """
    session.liked = {action = "share", length = 5}
    session.renamed = {action = "view", length = 2}
    counter.views_1h = {action = "view", by = ["item"], window = "5h"}
    counter.views_7d = {action = "click", by = ["item"], window = "7d"}
    counter.likes_7d = {action = "like", by = ["user"], window = "7d"}
    counter.watched_1d = {action = "view", by = ["user"], window = "1d"}
    """
    values = read(State(declare(changed), state.hot))
    assert {name: array.sum() for name, array in values.items()} == {
        "liked": 0,
        "renamed": 7,
        "views_1h": 1,
        "views_7d": 0,
        "likes_7d": 0,
        "watched_1d": 0,
    }


def test_an_idle_users_queue_expires_whole(store):
    state = State(declare('expire_after = "1s"' + FEATURES), store)
    record(state, [event(number) for number in range(40)])
    wait_for(lambda: read(state)["viewed"][0] == -1)
    record(State(declare(FEATURES), store), [event("back", item=9)])
    assert read(state)["viewed"][:2].tolist() == [9, -1]
    assert read(state)["views_1h"] == 40


def test_old_entries_move_to_the_cold_store_and_are_still_read(state, tmp_path):
    state.cold = open_store(str(tmp_path / "cold"), state.declarations)
    events = [event(n, (40 - n) * DAY / 10 - 600, item=f"i{n}") for n in range(40)]
    record(state, events)
    record(state, [event("idle", 3 * DAY, user=2)])
    before = read(state)["viewed"].tolist()
    list(state.upkeep(600))
    assert read(state)["viewed"].tolist() == before
    hot = State(state.declarations, state.hot)
    assert read(hot)["viewed"].tolist() == before[:10] + [""] * 50
    assert (read(state, user=2)["viewed"][0], read(hot, user=2)["viewed"][0]) == (7, -1)
    state.cold.close()


def test_a_crash_between_the_two_stores_doubles_no_entry(state, tmp_path, monkeypatch):
    state.cold = open_store(str(tmp_path / "cold"), state.declarations)
    record(state, [event(n, 2 * DAY - n, item=n) for n in range(3)])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(state.hot, "replace", lambda *_: 1 / 0)
        list(archive(state.hot, state.cold, state.declarations, time.time()))
    assert read(state)["viewed"][:4].tolist() == [2, 1, 0, -1]
    list(state.upkeep(600))
    assert read(state)["viewed"][:4].tolist() == [2, 1, 0, -1]
    state.cold.close()


def test_forget_erases_a_user_from_both_stores_under_any_declarations(state, tmp_path):
    state.cold = open_store(str(tmp_path / "cold"), state.declarations)
    ages = 0, 2 * DAY
    events = [event(f"{u}{n}", ages[n % 2], user=u, watch_time=1) for u in "ab" for n in range(60)]
    record(state, events)
    list(state.upkeep(600))
    kept = read(state, "b")
    State(declare(""), state.hot, state.cold).forget("a")
    assert not record(state, events).any()
    gone, never = read(state, "a"), read(state, "c")
    for name, values in read(state, "b").items():
        np.testing.assert_array_equal(gone[name], never[name], name)
        np.testing.assert_allclose(values, kept[name], atol=30 * (name == "ages"))
    state.cold.close()


def test_a_move_to_the_cold_store_does_not_bring_back_a_forgotten_user(
    state, tmp_path, monkeypatch
):
    state.cold = cold = open_store(str(tmp_path / "cold"), state.declarations)
    record(state, [event("old", 2 * DAY)])
    replace = cold.replace
    monkeypatch.setattr(cold, "replace", lambda *changes: (state.forget(1), replace(*changes))[1])
    list(state.upkeep(600))
    assert read(state)["viewed"][0] == -1
    cold.close()


def test_an_attribute_that_an_event_carries_stands_in_for_an_item_not_in_the_catalog(store):
    toml = """
    session.authors = {action = "view", length = 4, attribute = "author", pad = -1}
    session.prices = {action = "view", length = 4, attribute = "price"}
    """
    state, long = State(declare(toml), store), 2**60 + 1
    events = [event(n, 100 - n, item=f"old{n}", author=n) for n in range(60)]
    events += [event("a", 4, item="a", author=long, price=0.5), event("b", 3, item="b")]
    events += [event("c", 2, item="c", author=5), event("d", 1, item="a", author="8")]
    record(state, events)
    list(state.upkeep(600))
    items, row = {"item_id": ["c"], "author": [9], "price": [2.0]}, [event("row")]
    replayed = replay(state.declarations, events, row, items=items)
    for values in read(state, items=items), {name: rows[0] for name, rows in replayed.items()}:
        assert values["authors"].tolist() == [8, 9, -1, long]
        assert values["prices"].tolist() == [0, 2, 0, 0.5]


def test_cached_totals_follow_writes_folds_collisions_and_the_clock(tmp_path, monkeypatch):
    monkeypatch.setattr(embedded, "FOLD_ENTRIES", 3)
    monkeypatch.setattr(totals_cache, "_SLOT_BITS", 4)
    state, rng, now = open_at(tmp_path, FEATURES), np.random.default_rng(0), time.time()
    everything = state.declarations.everything
    cache = totals_cache.TotalsCache(everything, state.hot)
    for step in range(150):
        for batch in range(rng.choice([0, 1, 1, 5])):
            items = enumerate(rng.integers(20, size=3).tolist())
            record(state, [event(f"{step} {batch} {n}", 3500, item=item) for n, item in items])
        ids, now = rng.integers(20, size=8), now + rng.uniform(0, 5)
        codes = {"item": np.append(ids, ABSENT), "genre": np.array(0)}
        expected = read(state, ids=ids, at=now)
        for name, totals in cache.totals(everything, codes, now)["item",].items():
            assert totals.tolist() == [*expected[name], 0]
    state.close()
