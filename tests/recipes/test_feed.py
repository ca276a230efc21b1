"""The feed recipe in miniature."""

import re
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("torch")

import torch

import shortlist
from models.feed import checkpoint, kuairand
from models.feed.baselines import boosted_trees, popularity
from models.feed.counts import Counts
from models.feed.dataset import TASKS, read_columns, read_dataset, take
from models.feed.generate import generate
from models.feed.hashing import PRIME, factor_of, hashed, key_rows
from models.feed.learner import Learner, quality
from models.feed.params import HERE, read_params
from models.feed.prepare import prepare
from models.feed.publish import publish
from models.feed.train import train
from testkit.servers import serve


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("feed")
    generate(folder / "raw", users=1000, rows=25_000)
    text = (HERE / "params.toml").read_text()
    (folder / "params.toml").write_text(re.sub(r'(bits|") = \d+', r"\1 = 13", text))
    return folder


@pytest.fixture(scope="module")
def params(folder):
    return read_params(folder / "params.toml")


@pytest.fixture(scope="module")
def rows(folder, params):
    prepare(folder / "raw", folder / "rows", params)
    return read_dataset(folder / "rows")


@pytest.fixture(scope="module")
def story(folder):
    """What the one command of a copied recipe prints. It leaves its work in `folder / "story"`."""
    options = ["--data", folder / "raw", "--params", folder / "params.toml"]
    copy = shutil.copytree(HERE, folder / "my-feed.2")
    reader = copy / "kuairand.py"
    reader.write_text(reader.read_text() + "print('my own reader')\n")
    command = [sys.executable, copy / "story.py", *options, "--out", folder / "story"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0, done.stderr
    return done.stdout


def predictions(run, rows):
    learners = checkpoint.load(run, rows).learners.values()
    return np.hstack([learner.predict(rows.take(slice(-500, None))) for learner in learners])


def test_a_copy_of_the_recipe_runs_its_own_code(story):
    assert "my own reader" in story


def test_a_raw_item_is_added_to_the_running_server(story, folder, rows, tmp_path):
    video = pd.read_parquet(folder / "raw" / "video_features_basic.parquet")[:1]
    video.assign(video_id=-5).to_parquet(tmp_path / "video_features_basic.parquet")
    request = {"ids": [-5, int(video["video_id"].iloc[0])], "user": 7}
    with (
        serve(folder / "story" / "repository", "--state", tmp_path / "state") as server,
        shortlist.Client(server.address) as client,
    ):
        before = client.rank("feed", **request, context={"tab": 1, "hour": 9})
        options = ["--data", tmp_path, "--server", server.address]
        subprocess.run([sys.executable, HERE / "add_items.py", *options], check=True)
        after = client.rank("feed", **request, context={"tab": 1, "hour": 9})
    assert (before.scored.tolist(), after.scored.tolist()) == ([True, False], [True, True])


def test_a_like_changes_the_ranking_and_a_new_day_reaches_the_running_server(story):
    *_, first, liked, updated = story.split("\n== ")
    before, after = (re.findall(r"^ +\d+ +(\d+) ", part, re.M) for part in (first, liked))
    assert len(before) == len(after) == 10
    assert before != after
    assert "answered by feed/1, preranker/1, ranker/1" in liked
    assert "answered by feed/1, preranker/2, ranker/2" in updated


@pytest.mark.parametrize("user", [7, 10**12], ids=["known", "new"])
def test_served_scores_with_live_features_are_pytorchs(story, folder, rows, user):
    state = checkpoint.load(folder / "story" / "run", rows)
    profile = take(rows.users, rows.users["user_id"] == (user if user == 7 else -1))
    ids, sent = rows.items["item_id"], {"tab": 1, "hour": 9}
    with (
        serve(folder / "story" / "repository") as server,
        shortlist.Client(server.address) as client,
    ):
        live = client.features(model="ranker", user=user)
        assert live["viewed_codes"].any() == (user == 7)
        shared = profile | {name: np.asarray(value)[None] for name, value in (live | sent).items()}
        x = {name: value.repeat(len(ids), 0) for name, value in shared.items()} | rows.items
        # Counters follow the clock, so they are pinned. The sessions come from the store.
        context = sent | {name: live[name] for name in rows.counters}
        for name, learner in state.learners.items():
            logits = learner.network.logits({key: torch.tensor(value) for key, value in x.items()})
            served = client.score(name, ids=ids, user=user, context=context)
            np.testing.assert_allclose(served, logits.sigmoid().detach().squeeze(), 0, 1e-5)


def test_a_bundle_records_where_it_came_from(story, folder):
    ranker = folder / "story" / "repository" / "ranker"
    first, second = (shortlist.load(ranker / version).provenance for version in "12")
    assert first["data sha256"] == second["data sha256"]
    assert first["code sha256"] == second["code sha256"]
    assert first["params sha256"] != second["params sha256"]
    assert first["trained through"] < second["trained through"]


def test_resuming_gives_the_bits_of_one_run_with_the_same_seed(
    story, folder, rows, params, tmp_path
):
    resumed = predictions(folder / "story" / "run", rows)
    train(rows, tmp_path, params.but(held_out_days=1))
    np.testing.assert_array_equal(predictions(tmp_path, rows), resumed)


def test_another_seed_gives_other_scores(rows, params):
    few = rows.take(slice(10))
    scores = [Learner("ranker", params.but(seed=seed), few).predict(few) for seed in (0, 1)]
    assert not np.allclose(*scores)


def test_what_does_not_fit_a_run_is_refused(story, folder, rows, params, tmp_path):
    run = folder / "story" / "run"
    with pytest.raises(shortlist.ShortlistError, match="has seen all these rows"):
        train(rows, tmp_path, params, resume=run)
    with pytest.raises(shortlist.ShortlistError, match="another decay"):
        train(rows, tmp_path, params.but(decay=0.5), resume=run)
    plain = replace(rows, items={name: x for name, x in rows.items.items() if name != "content"})
    with pytest.raises(shortlist.ShortlistError, match="differ in the inputs content"):
        train(plain, tmp_path, params, resume=run)
    features = (HERE / "features.toml").read_text()
    (tmp_path / "features.toml").write_text(features.replace('"1h"', '"2h"'))
    with pytest.raises(shortlist.ShortlistError, match="does not declare views_1h, clicks_1h"):
        publish(rows, run, tmp_path)


@pytest.mark.parametrize("without", ["embeddings", "statistics"])
def test_each_half_of_the_ranker_learns(rows, params, without):
    past, future = rows.split(3)
    learner = Learner("ranker", params.but(**{without: False}), past)
    learner.cluster(past)
    list(learner.learn(past))
    assert quality(future, learner.predict(future), TASKS)["click"]["auc"] > 0.56


@pytest.mark.parametrize("baseline", [popularity, partial(boosted_trees, trees=20)])
def test_each_baseline_learns(rows, params, baseline):
    past, future = rows.split(1)
    assert quality(future, baseline(past, future, params), TASKS)["click"]["auc"] > 0.53


def test_a_row_is_scored_before_its_label_is_counted(rows, params):
    batch = rows.take(slice(100))
    learner = Learner("ranker", params, batch)
    untrained, labels = learner.predict(batch), batch.labels()
    [(_, loss)] = learner.learn(batch)
    assert loss == pytest.approx(-np.log(np.where(labels, untrained, 1 - untrained)).mean(), 1e-5)


def test_a_row_sees_only_the_views_that_had_ended(rows, folder):
    events = pd.read_parquet(folder / "rows" / "events.parquet").query("action == 'view'")
    for row in range(0, len(rows), 499):
        time, user = rows.rows["time"][row], rows.rows["user_id"][row]
        seen = events[(events["user"] == user) & (events["time"] < time)].sort_values("time")
        latest = seen["item"].tolist()[::-1][:20]
        assert rows.rows["viewed_items"][row].tolist() == latest + [0] * (20 - len(latest))


def test_counts_follow_their_rule_row_by_row():
    generator = torch.Generator().manual_seed(0)
    counts, expected = Counts(["user_id", "tag"], 3, 0.9, [2, 1, 1]), torch.zeros(8, 3)
    for _ in range(5):
        x = {name: torch.randint(4, (30,), generator=generator) for name in counts.fields}
        actions = torch.randint(2, (30, 3), generator=generator).float()
        counts.update(x, actions)
        for key, action in zip(key_rows(x, counts.fields, 8), actions, strict=True):
            expected[key] = expected[key] * 0.9 + action
    torch.testing.assert_close(counts.stats, expected)
    smoothed = expected[key_rows(x, counts.fields, 8)] + counts.prior
    torch.testing.assert_close(counts(x)[:, 1].exp(), smoothed[:, 1] / smoothed[:, 0] / 0.5)


def test_hashing_is_exact_for_every_64_bit_id():
    ids, factor = [-(2**63), -1, 0, 5, 2**32 + 5, 2**63 - 1], factor_of("music_id")
    assert hashed(torch.tensor(ids), "music_id").tolist() == [(n + 1) * factor % PRIME for n in ids]


def test_untidy_text_files_give_the_same_rows(folder, rows, params, tmp_path):
    for path in (folder / "raw").iterdir():
        table = pd.read_parquet(path, dtype_backend="pyarrow")
        table = table.drop(columns="content", errors="ignore").rename(columns=str.upper)
        table = pd.concat([table, table[:20]]).sample(frac=1, random_state=0)
        table.to_csv(tmp_path / f"{path.stem}.csv", sep=";", index=False)
    content = folder / "raw" / "video_features_basic.parquet"
    prepare(tmp_path, tmp_path / "rows", params, content_file=content)
    for path in rows.files[:3]:
        np.testing.assert_equal(read_columns(tmp_path / "rows" / path.name), read_columns(path))


def test_an_id_without_a_profile_gets_an_empty_one(folder):
    items = kuairand.read_items(folder / "raw", np.array([3]))
    content = kuairand.read_content(folder / "raw" / kuairand.VIDEOS, "content", items["item_id"])
    assert items["item_id"][0] == 3
    assert not items["item_numbers"][0].any()
    np.testing.assert_allclose(np.linalg.norm(content[:2], axis=1), [0, 1], atol=1e-6)


def test_kuairand_is_read_without_its_duplicates(data):
    log = kuairand.read_log(data / "kuairand")
    raw = pd.read_parquet(data / "kuairand" / "log.parquet")
    assert len(log["time"]) == len(raw.drop_duplicates(list(kuairand.IMPRESSION))) < len(raw)
    items = kuairand.read_items(data / "kuairand", log["item_id"])
    videos = pd.read_csv(data / "kuairand" / "video_features_basic_pure.csv")
    music = items["item_traits"][:, list(kuairand.VIDEO_TRAITS).index("music_id")]
    assert music.tolist() == videos.sort_values("video_id")["music_id"].tolist()
