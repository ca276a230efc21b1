"""Publishing, retiring and routing versions."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose

import shortlist
from shortlist.errors import InputError, NotFoundError
from testkit.servers import serve, wait_for
from tests.repository.served import Model


def test_the_highest_number_serves_and_old_versions_are_retired(model, publish):
    for name, number in ("2", 2), ("10", 10), ("old", 3):
        publish(model.folder / name, number)
    model.reaches("10", "serving")
    wait_for(lambda: set(model.status()) == {"2", "10"})
    assert (model.answers(), model.answers(version=2)) == (("10", 10), ("2", 2))

    shutil.rmtree(model.folder / "10")
    model.reaches("2", "serving")
    assert model.answers() == ("2", 2)


def test_no_request_fails_or_mixes_versions_during_swaps(model, publish, ranker):
    stop, numbers = Event(), {str(version): 1 + (version - 1) % 3 for version in range(1, 9)}

    def ask():
        answers = []
        while not stop.wait(0.002):
            for client in model.workers.clients:
                ranking = client.rank(model.folder.name, ranker.x[:1])
                version = ranking.versions[model.folder.name]
                answers.append((version, round(ranking.scores[0] - ranker.scores[0])))
        return answers

    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(ask)
        try:
            for version in list(numbers)[1:]:
                publish(model.folder / version, numbers[version])
                model.reaches(version, "serving")
        finally:
            stop.set()
    assert set() < set(asking.result()) <= set(numbers.items())
    assert asking.result() == sorted(asking.result()), "a worker answered with an earlier version"


def test_a_half_copied_bundle_waits_until_it_is_whole(model, bundles):
    target = model.folder / "2"
    shutil.copytree(bundles[2], hidden := model.folder / ".2")
    largest = max(hidden.iterdir(), key=lambda file: file.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:100])
    hidden.rename(target)
    reason = model.reaches("2", "failed").reason
    assert "truncated or corrupt" in reason
    assert reason in [event["reason"] for event in model.server.events("version_failed")]
    assert model.answers() == ("1", 1)

    shutil.copy(bundles[2] / largest.name, target)
    assert not model.reaches("2", "serving").reason
    assert model.answers() == ("2", 2)


def test_a_trainers_file_is_compiled_once_it_is_whole(model, ranker):
    (model.folder / "2").mkdir()
    file = model.folder / "2" / "any name.cbm"
    file.write_bytes(ranker.path.read_bytes()[:500])
    wait_for(lambda: "any name.cbm" in model.reaches("2", "failed").reason)
    assert model.answers() == ("1", 1)
    shutil.copy(ranker.path, file)
    model.reaches("2", "serving")
    assert model.answers() == ("2", 0)


def test_a_version_rewritten_in_place_is_replaced_only_by_a_good_one(model, bundles):
    (model.folder / "1" / "manifest.json").write_text("{")
    wait_for(lambda: model.status()["1"].reason)
    assert model.answers() == ("1", 1)
    shutil.copytree(bundles[3], model.folder / "1", dirs_exist_ok=True)
    wait_for(lambda: model.answers() == ("1", 3))


def test_the_last_version_outlives_its_folder_but_not_the_models(model, publish):
    shutil.rmtree(model.folder / "1")
    (model.folder / "2").mkdir()
    model.reaches("2", "failed")
    assert model.answers() == ("1", 1)
    shutil.rmtree(model.folder)
    wait_for(lambda: not model.status())
    with pytest.raises(NotFoundError):
        model.answers()


def test_pinning_labels_and_rollback(model, publish):
    for number in 2, 3:
        publish(model.folder / str(number), number)
    model.reaches("3", "serving")
    model.route('default = "stable"\n[labels]\nstable = 1\nnext = "3"\n')
    assert model.reaches("1", "serving").labels == ["stable"]
    assert (model.answers(), model.answers(version="next")) == (("1", 1), ("3", 3))

    for text, entry, words in [
        ("default = ", "routing.toml", "expected TOML"),
        ("pinned = 2", "routing.toml", "pinned"),
        ("default = 7", "7", "not there"),
    ]:
        model.route(text)
        wait_for(lambda: words in model.reaches(entry, "failed").reason)  # noqa: B023
        assert model.answers() == ("1", 1)

    (model.folder / "routing.toml").unlink()
    model.reaches("3", "serving")


def test_a_canary_is_sticky_for_each_user(model, publish):
    model.route("[canary]\nversion = 2\nshare = 0.25\n")
    model.reaches("2", "failed")
    assert model.answers(user=1) == ("1", 1)
    publish(model.folder / "2", 2)
    model.reaches("2", "serving")
    chosen = [model.answers(user=user) for user in range(200)]
    assert 30 < chosen.count(("2", 2)) == 200 - chosen.count(("1", 1)) < 70
    assert chosen == [model.answers(user=str(user)) for user in range(200)]
    assert {model.answers(user=user, version=1) for user in range(20)} == {("1", 1)}


def test_a_shadow_is_scored_and_never_answers(model, publish):
    model.route("[shadow]\nversion = 3\nshare = 1\n")
    model.reaches("3", "failed")
    publish(model.folder / "3", 3)
    model.reaches("3", "ready")
    assert [model.answers() for _ in range(5)] == [("1", 1)] * 5
    labels = {"model": model.folder.name, "version": "3"}
    wait_for(lambda: model.server.metric("shortlist_shadow_requests_total", **labels) == 10)
    assert model.server.metric("shortlist_shadow_gap_total", **labels) == pytest.approx(20)
    for name in "top_overlap", "rank_correlation":
        assert model.server.metric(f"shortlist_shadow_{name}", **labels) == pytest.approx(1)
    assert model.server.metric("shortlist_version_requests_total", **labels) == 0
    served = {**labels, "version": "1"}
    assert model.server.metric("shortlist_compute_seconds_count", **served) == 10
    with pytest.raises(InputError):
        model.client.rank(model.folder.name, [[1.0]], version=3)
    assert model.server.metric("shortlist_requests_total", status="invalid", **labels) == 1


def test_a_pipeline_follows_its_models_and_keeps_the_versions_it_names(model, publish, ranker):
    for number in 2, 3:
        publish(model.folder / str(number), number)
    wait_for(lambda: set(model.status()) == {"2", "3"})
    name = model.folder.name
    pipeline = Model(model.folder.with_name("cascade"), model.workers, ranker)
    (pipeline.folder / "1").mkdir(parents=True)
    (pipeline.folder / "1" / "pipeline.toml").write_text(
        f'[[stage]]\nname = "a"\nmodel = "{name}"\nversion = 1\n'
        f'[[stage]]\nname = "b"\nmodel = "{name}"\n'
    )
    pipeline.reaches("1", "serving")
    assert pipeline.answers() == ("1", 3)
    publish(model.folder / "10", 10)
    model.reaches("10", "serving")
    assert model.client.rank("cascade", ranker.x).versions == {"cascade": "1", name: "1,10"}
    shutil.rmtree(pipeline.folder)
    wait_for(lambda: set(model.status()) == {"3", "10"})


def test_a_version_that_would_break_a_pipeline_is_not_promoted(model, ranker):
    import catboost

    pipeline = Model(model.folder.with_name("fragile"), model.workers, ranker)
    (pipeline.folder / "1").mkdir(parents=True)
    stage = f'[[stage]]\nmodel = "{model.folder.name}"\n'
    (pipeline.folder / "1" / "pipeline.toml").write_text(stage)
    pipeline.reaches("1", "serving")
    quick = {"iterations": 2, "verbose": False, "thread_count": 1, "allow_writing_files": False}
    three_outputs = catboost.CatBoostClassifier(**quick).fit(ranker.x, ranker.x[:, :3].argmax(1))
    shortlist.compile(three_outputs, model.folder / "2")
    assert "would break the pipeline 'fragile'" in model.reaches("2", "ready").reason
    assert pipeline.answers() == ("1", 1)
    shutil.rmtree(pipeline.folder)
    model.reaches("2", "serving")


def test_a_retired_version_lets_go_of_its_tables(model, ranker):
    def mapped():
        maps = psutil.Process(model.workers.pids[0]).memory_maps()
        return {Path(entry.path).parent for entry in maps if "/bundle/items/" in entry.path}

    if not hasattr(psutil.Process, "memory_maps"):
        pytest.skip("this system does not list a process's mappings")
    others = dict(zip(ranker.names[1:], ranker.x[:2, 1:].T, strict=True))
    for version in "2345":
        items = {"item_id": [7, 9], "bm25": ranker.x[:2, 0]}
        shortlist.compile(ranker.path, model.folder / version, items=items)
        model.reaches(version, "serving")
        found = model.client.score(model.folder.name, others, ids=[7, 9])
        assert_allclose(found, ranker.scores[:2], atol=1e-6)
    wait_for(lambda: len(mapped()) == 2, seconds=30)
    wait_for(lambda: all(folder.exists() for folder in mapped()), seconds=30)


def test_writing_over_a_served_version_s_tables_changes_nothing(model, ranker):
    items = {"item_id": [7, 9], "bm25": ranker.x[:2, 0]}
    others = dict(zip(ranker.names[1:], ranker.x[:2, 1:].T, strict=True))
    shortlist.compile(ranker.path, model.folder / "2", items=items)
    model.reaches("2", "serving")
    for path in (model.folder / "2" / "items").glob("*.bin"):
        path.write_bytes(bytes(path.stat().st_size))
    assert str(model.folder / "2") in wait_for(lambda: model.status()["2"].reason)
    found = model.client.score(model.folder.name, others, ids=[7, 9])
    assert_allclose(found, ranker.scores[:2], atol=1e-6)


def test_a_request_log_in_the_repository_is_not_taken_for_a_model(publish, tmp_path):
    publish(tmp_path / "feed/1", 1)
    (tmp_path / "log/feed/1").mkdir(parents=True)
    with (
        serve(tmp_path, "--request-log", tmp_path / "log") as server,
        shortlist.Client(server.address) as client,
    ):
        assert [version.model for version in client.status().versions] == ["feed"]


def test_the_servers_copies_share_the_tables_that_versions_have_in_common(ranker, tmp_path):
    items = {"item_id": np.arange(300_000), "bm25": np.resize(ranker.x[:, 0], 300_000)}
    first = shortlist.compile(ranker.path, tmp_path / "shop/1", items=items)
    shutil.copytree(first, tmp_path / "shop/2")
    with serve(tmp_path, "--poll-seconds", 0.05, "--keep-versions", 3) as server:
        shutil.copytree(first, tmp_path / "shop/.3").rename(tmp_path / "shop/3")
        wait_for(lambda: server.metric("shortlist_version", version="3", state="serving"))
        copies = [file.stat() for file in server.log_file.parent.glob("*/*/bundle/items/*.bin")]
        large = [copy for copy in copies if copy.st_size > 1 << 18]
    assert large and {copy.st_nlink for copy in large} == {3}


def test_folders_from_spark_and_mlflow_are_versions(model, ranker):
    import lightgbm

    options = {"verbose": -1, "num_threads": 1}
    booster = lightgbm.train(options, lightgbm.Dataset(ranker.x, ranker.scores), 3)
    signature = json.dumps([{"type": "float", "name": name} for name in ranker.names])
    described = {"flavors": {"lightgbm": {"data": "model.lgb"}}, "signature": {"inputs": signature}}
    for version, files in {
        "2": {"part-00000-c000.txt": booster.model_to_string(), "_SUCCESS": ""},
        "3": {"model.lgb": booster.model_to_string(), "MLmodel": json.dumps(described), "a": ""},
    }.items():
        (model.folder / version).mkdir()
        for name, text in files.items():
            (model.folder / version / name).write_text(text)
    model.reaches("3", "serving")
    model.reaches("2", "ready")
    columns = dict(zip(ranker.names[::-1], ranker.x.T[::-1], strict=True))
    for version, rows in (2, ranker.x), (3, columns):
        found = model.client.score(model.folder.name, rows, version=version)
        assert_allclose(found, booster.predict(ranker.x), atol=1e-6)
