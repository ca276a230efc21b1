"""The log, its writer and its followers in one process, against a dict and the trainer."""

import json
import mmap
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import shortlist
from shortlist.changes import checking, log
from shortlist.changes.following import ChangeFollower
from shortlist.changes.log import ChangeLog, Cursor
from shortlist.changes.merging import merge_log
from shortlist.changes.messages import as_forget, as_remove, as_upsert
from shortlist.changes.offline import forget_in_bundles, update
from shortlist.changes.writing import ChangeWriter
from shortlist.compiler.profiles import update as rewriting
from shortlist.errors import InputError, TooLargeError
from shortlist.inputs.ids import as_ids
from shortlist.runtime.profiles import overlay
from testkit.profiles import ITEM
from testkit.stores import Redis

GENRES = ["jazz", "rock", "7", "\u732b"]


class Worker:
    """What a server's worker has, without the transports."""

    def __init__(self, folder, stack, state=None):
        self.state = state or folder / "state"
        self.log = stack.enter_context(closing(ChangeLog(str(self.state))))
        self.follower = stack.enter_context(closing(ChangeFollower(self.log, mmap.mmap(-1, 8))))
        self.writer = stack.enter_context(closing(ChangeWriter(self.log, self.follower)))
        self.models = {}

    def load(self, bundle, serve=True):
        model = shortlist.load(bundle)
        self.follower.follow(model)
        if serve:
            self.models[Path(bundle).name] = model
        return model

    def send(self, call):
        return self.writer.submit(lambda: call, lambda: self.models).result()

    def upsert(self, items=None, users=None):
        return self.send(as_upsert(items, users))

    def fold(self, source, output):
        live = {
            scope: rewriting.TableUpdate(
                lambda s=scope: self.log.read(s, Cursor(), self.log.head())[0]
            )
            for scope in ("user", "item")
        }
        return rewriting.rewrite(source, output, live)


@pytest.fixture
def worker(tmp_path):
    with ExitStack() as stack:
        yield Worker(tmp_path, stack)


@pytest.fixture(scope="module")
def shop():
    import catboost

    rng = np.random.default_rng(0)
    x = pd.DataFrame({"price": rng.random(300), "stars": rng.random(300)})
    x["genre"] = rng.choice(GENRES, 300)
    trainer = catboost.CatBoostRegressor(30, depth=4, verbose=False, allow_writing_files=False)
    return trainer.fit(x, x.price + x.stars * x.genre.map(GENRES.index), cat_features=["genre"])


def table(profiles, columns):
    return {"item_id": list(profiles), **{c: [p[c] for p in profiles.values()] for c in columns}}


def assert_holds(model, profiles, removed, trainer):
    ids = [*profiles, *removed]
    ranking = model.rank(ids=ids)
    assert sorted(map(str, ranking.ids)) == sorted(map(str, profiles))
    expected = trainer.predict(pd.DataFrame(profiles.values())[["price", "stars", "genre"]])
    np.testing.assert_allclose(ranking.scores, expected[ranking.indices], atol=1e-6)
    every = model.rank(all_items=True)
    scores = dict(zip(map(str, every.ids), every.scores, strict=True))
    assert scores == dict(zip(map(str, ranking.ids), ranking.scores, strict=True))
    brands, found = model.attributes(["brand"], as_ids(ids))
    assert brands["brand"].tolist() == [p["brand"] for p in profiles.values()] + [None] * len(
        removed
    )
    assert found.sum() == len(profiles) == model.tables["item"].count


@pytest.mark.parametrize("name", [int, "v{}".format], ids=["integers", "strings"])
def test_random_changes_score_as_if_compiled_in(shop, worker, tmp_path, monkeypatch, name):
    monkeypatch.setattr(overlay, "SPARE_BYTES", 64)
    monkeypatch.setattr(overlay, "SPARE_IDS", 1)
    monkeypatch.setattr(rewriting, "PATCHED_BYTES", 0)
    monkeypatch.setattr(rewriting, "PATCH_SHARE", 0.5)
    rng = random.Random(1)

    def profile():
        genre, brand = rng.choice(GENRES), rng.choice(["acme", "", "x" * 70, None])
        return {"price": rng.random(), "stars": rng.random(), "genre": genre, "brand": brand}

    columns, every_id = list(profile()), [*map(name, range(-5, 90)), "odd", "007"]
    profiles, removed = {name(n): profile() for n in range(60)}, set()
    profiles[name(0)]["brand"] = "acme"
    first = shortlist.compile(
        shop, tmp_path / "0", items=table(profiles, columns), attributes="brand"
    )
    model, newest = worker.load(first), first
    for step in range(1, 73):
        kind, count = rng.random(), rng.randint(1, 5)
        if kind < 0.2:
            ids = rng.sample(every_id, count)
            worker.send(as_remove(ids))
            removed.update(ids)
            profiles = {key: value for key, value in profiles.items() if key not in removed}
        else:
            given = columns if kind < 0.5 else rng.sample(columns, rng.randint(1, 3))
            rows = {
                n: profile() for n in rng.sample(every_id if kind < 0.5 else list(profiles), count)
            }
            for row in rows.values():
                row["genre"] = 7 if step % 5 == 0 else row["genre"]
            worker.upsert(table(rows, given))
            removed -= rows.keys()
            for key, row in rows.items():
                row["genre"] = str(row["genre"])
                profiles[key] = profiles.get(key, {}) | {column: row[column] for column in given}
        if step % 15 == 0:
            merge_log(worker.log, "item")
        if step % 12 == 0:
            worker.fold(newest, newest := tmp_path / str(step))
            versions = model, worker.load(first, False), worker.load(newest), shortlist.load(newest)
            for version in versions:
                assert_holds(version, profiles, removed, shop)


def check(catalogue, model, ids, rows, user=3):
    catalogue.check(model.score(catalogue.live(len(ids)), ids=ids, user="u3"), rows, user)


def test_a_bad_row_changes_nothing(catalogue, worker, tmp_path):
    catalogue.compile(tmp_path / "1")
    model = worker.load(tmp_path / "1")
    for items, message in [
        ({"item_id": [10, 11], "clicks": [9, 9]}, "row 1: the id 11 is new.*'freshness', 'length'"),
        ({"item_id": [10, 20], "clicks": [None, "many"]}, "row 1, input 'clicks'.*'many'"),
        ({"item_id": [10, 10], "clicks": [9, 9]}, "row 1.*duplicate of 10"),
        ({"item_id": [10, None], "clicks": [9, 9]}, "row 1.*null"),
        ({"item_id": [10], "clicks": [9], "lenght": [9]}, "found 'lenght'"),
        ({"item_id": [10]}, "only the ids"),
        ([{"item_id": 10, "clicks": 9}, {"item_id": 20}], "row 1.*another call"),
        ({"video": [10], "clicks": [9]}, "expected a column 'item_id'"),
    ]:
        with pytest.raises(InputError, match=message):
            worker.upsert(items, catalogue.users([350]) | {"user_id": ["u3"]})
    check(catalogue, model, [10, 20], [1, 2])
    assert not worker.state.exists()


def test_the_later_of_a_change_and_a_bundle_wins(catalogue, worker, tmp_path):
    exported = tmp_path / "items.parquet"
    pd.DataFrame(catalogue.items()).to_parquet(exported)
    catalogue.compile(tmp_path / "1", items=exported)
    worker.load(tmp_path / "1")
    worker.upsert(pd.DataFrame(catalogue.items([350, 351, 352], [10, 20, 30])).set_index("item_id"))
    worker.send(as_remove([40, 50]))

    catalogue.compile(tmp_path / "old file", items=exported)
    check(catalogue, worker.load(tmp_path / "old file"), [10], [350])
    catalogue.compile(tmp_path / "new", items=catalogue.items(range(5)))
    newer = worker.load(tmp_path / "new")
    check(catalogue, newer, [10, 40], [1, 4])
    assert newer.rank(catalogue.live(2), ids=[50, 60], user="u3").ids == [60]

    edited = update(tmp_path / "1", tmp_path / "2", items=catalogue.items([353, 354], [10, 40]))
    update(edited, edited, items={"item_id": [20], **catalogue.columns(ITEM[:1], [355])})
    model = worker.load(edited)
    check(catalogue, model, [10, 30, 40], [353, 352, 354])
    columns, _ = model.attributes(ITEM, as_ids([20]))
    expected = catalogue.profile(ITEM, 351) | catalogue.profile(ITEM[:1], 355)
    assert {name: column.item() for name, column in columns.items()} == expected


def test_a_forgotten_user_is_in_no_version_and_not_in_the_log(catalogue, worker, tmp_path):
    catalogue.compile(tmp_path / "repo" / "1")
    model = worker.load(tmp_path / "repo" / "1")
    worker.upsert(users={"user_id": ["u3", "u4"], "query_len": [1234.5, 0.25]})
    worker.send(as_forget("u3"))
    worker.writer.erase_forgotten().result()
    kept, _ = worker.log.read("user", Cursor(), worker.log.head())
    assert {c.action: c.ids.tolist() for c in kept} == {"upsert": ["u4"], "forget": ["u3"]}
    catalogue.compile(tmp_path / "repo" / "2")
    for version in (model, worker.load(tmp_path / "repo" / "2")):
        with pytest.raises(InputError, match="no profile for the user"):
            check(catalogue, version, [10], [1])

    worker.upsert(users=catalogue.users([350]) | {"user_id": ["u3"]})
    check(catalogue, model, [10], [1], user=350)
    catalogue.compile(tmp_path / "3")
    check(catalogue, worker.load(tmp_path / "3"), [10], [1])

    secret = catalogue.ranker.x[3, 4].tobytes()
    assert [count for _, count in forget_in_bundles(tmp_path / "repo", as_ids(["u3"]))] == [1, 1]
    files = [file.read_bytes() for file in tmp_path.glob("repo/*/users/*")]
    assert files and not any(secret in data or b"u3" in data for data in files)


def test_format_1_takes_whole_profiles(worker, tmp_path):
    released = Path(__file__).parents[1] / "bundles" / "format1"
    call = json.loads((released / "calls.json").read_text())["lightgbm"]
    del call["scores"]
    model = worker.load(shutil.copytree(released / "lightgbm", tmp_path / "1"))
    names = [spec.name for spec in model.schema.scoped("item")]
    items = {"item_id": call["ids"][:1], **{name: [1] for name in names}}
    before, expected = model.score(**call), model.score(**call, items=items)
    with pytest.raises(InputError, match="can only change whole"):
        worker.upsert({name: items[name] for name in ("item_id", names[0])})
    worker.upsert(items)
    worker.fold(tmp_path / "1", tmp_path / "2")
    for version in (model, shortlist.load(tmp_path / "2")):
        assert version.score(**call).tolist() == expected.tolist() != before.tolist()


def test_a_change_that_a_later_version_cannot_take_is_flagged(catalogue, worker, tmp_path):
    items = {**catalogue.items(), "shelf": range(300)}
    catalogue.compile(tmp_path / "1", items=items)
    catalogue.compile(tmp_path / "2", items=items, attributes=["shelf"])
    worker.load(tmp_path / "1")
    worker.upsert({**catalogue.items([350, 351], [10, 20]), "shelf": [1, 0.5]})
    later = worker.load(tmp_path / "2")
    check(catalogue, later, [10], [350])
    assert later.rank(catalogue.live(1), ids=[20], user="u3").flags == ("stale_profile",)
    worker.upsert({**catalogue.items([351], [20]), "shelf": [2]})
    check(catalogue, later, [20], [351])


def test_the_overlay_is_bounded_and_a_fold_frees_it(catalogue, tmp_path, monkeypatch):
    monkeypatch.setattr(checking, "OVERLAY_BYTES", 64 * 3)
    catalogue.compile(tmp_path / "1")
    with ExitStack() as stack:
        worker = Worker(tmp_path, stack)
        worker.load(tmp_path / "1")
        for rows in ([1, 2, 3], [350, 351, 352]):
            worker.upsert(catalogue.items(rows, [10, 20, 30]))
        with pytest.raises(TooLargeError, match="shortlist update --state"):
            worker.upsert(catalogue.items([353], [40]))
    update(tmp_path / "1", tmp_path / "2", state=worker.state, trim=True)
    with ExitStack() as stack:
        worker = Worker(tmp_path, stack)
        assert worker.log.read("item", Cursor(), worker.log.head())[0] == []
        model = worker.load(tmp_path / "2")
        worker.upsert(catalogue.items([353], [40]))
        check(catalogue, model, [10, 30, 40], [350, 352, 353])


@pytest.mark.parametrize("store", ["folder", "valkey"])
def test_writers_merges_and_readers_at_once(catalogue, tmp_path, monkeypatch, store):
    monkeypatch.setattr(log, "MERGE_BYTES", 0)
    monkeypatch.setattr(overlay, "SPARE_BYTES", 64)
    catalogue.compile(tmp_path / "1")
    with ExitStack() as stack:
        url = stack.enter_context(Redis()).url if store == "valkey" else None
        workers = [Worker(tmp_path, stack, url) for _ in range(2 if url else 1)]
        models = [worker.load(tmp_path / "1") for worker in workers]

        def write(number):
            worker, ids = workers[number % len(workers)], [10 * number, -1 - number]
            for row in range(320, 330):
                worker.upsert(catalogue.items([0, 0], ids))
                for name in ITEM:
                    worker.upsert({"item_id": ids, **catalogue.columns([name], [row, row + 1])})
                check(catalogue, worker.models["1"], ids, [row, row + 1])

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(write, range(4)))
        assert workers[0].log.head()["item"].merges > 1
        for worker in workers:
            worker.follower.catch_up()
        for model in (*models, workers[0].load(tmp_path / "1")):
            check(catalogue, model, [0, 10, 20, 30, -1, -2, -3, -4], [329] * 4 + [330] * 4)
