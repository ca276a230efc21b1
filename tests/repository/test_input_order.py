"""A version that would read a caller's matrix differently has to be confirmed."""

import shutil

import pytest
from numpy.testing import assert_allclose

import shortlist
from shortlist.schema import Input, Schema
from shortlist.server.repository.input_order import reordering
from testkit.servers import serve, wait_for


@pytest.fixture(scope="module")
def reversed_bundle(ranker, tmp_path_factory):
    model = ranker.model.copy()
    model.set_feature_names(ranker.names[::-1])
    return shortlist.compile(model, tmp_path_factory.mktemp("reversed") / "bundle")


def schema(names, items="", outputs=("score",)):
    inputs = (Input(name, scope="item" if name in items else "candidate") for name in names)
    return Schema(tuple(inputs), tuple(outputs))


@pytest.mark.parametrize(
    ("old", "new", "differs"),
    [
        (schema("abc"), schema("abc"), False),
        (schema("abc"), schema("cba"), True),
        (schema("abc"), schema("CBA"), True),
        (schema("abc"), schema("bcd"), True),
        (schema("abc"), schema("xyz"), False),
        (schema("abc"), schema("cbad"), False),  # The old matrix is refused for its width.
        (schema("ab"), schema("baL"), True),  # The server fills L.
        (schema("aLb"), schema("abL"), False),
        (schema("ab"), schema("bai", items="i"), True),
        (schema("a", outputs="pq"), schema("a", outputs="qp"), True),
    ],
)
def test_what_counts_as_another_order(old, new, differs):
    assert bool(reordering(old, new, {"L"})) == differs


def test_a_reordered_version_serves_once_routing_names_it(model, reversed_bundle):
    shutil.copytree(reversed_bundle, model.folder / "2")
    reason = wait_for(lambda: model.reaches("2", "ready").reason)
    assert "'bm25' moves from column 0 to 5" in reason and "routing.toml" in reason
    assert model.answers() == ("1", 1)

    model.route("default = 2")
    assert not model.reaches("2", "serving").reason
    shutil.copytree(reversed_bundle, model.folder / "3")
    (model.folder / "routing.toml").unlink()
    model.reaches("3", "serving")


def test_nor_does_it_replace_a_version_in_place(model, reversed_bundle):
    shutil.copytree(reversed_bundle, model.folder / "1", dirs_exist_ok=True)
    wait_for(lambda: "another order" in model.status()["1"].reason)
    assert model.answers() == ("1", 1)


def test_a_server_that_starts_makes_the_same_choice(publish, reversed_bundle, ranker, tmp_path):
    for name in "held", "mended", "confirmed":
        publish(tmp_path / name / "1", 1)
        for version in "23":
            shutil.copytree(reversed_bundle, tmp_path / name / version)
    publish(tmp_path / "mended/4", 2)
    (tmp_path / "confirmed/routing.toml").write_text("[labels]\nreordered = 2")
    with serve(tmp_path) as server, shortlist.Client(server.address) as client:
        serving = {v.model: v.version for v in client.status().versions if v.state == "serving"}
    assert serving == {"held": "1", "mended": "4", "confirmed": "3"}


def test_names_are_given_to_a_lone_model(ranker, tmp_path):
    import catboost

    quick = {"iterations": 5, "verbose": False, "thread_count": 1, "allow_writing_files": False}
    bare = catboost.CatBoostRegressor(**quick).fit(ranker.x[:, :2], ranker.scores)
    bare.save_model(tmp_path / "bare.cbm")
    for path in tmp_path / "bare.cbm", shortlist.compile(bare, tmp_path / "bare"):
        with serve(path, "--names", "a,b") as server, shortlist.Client(server.address) as client:
            found = client.score("bare", {"b": ranker.x[:, 1], "a": ranker.x[:, 0]})
        assert_allclose(found, bare.predict(ranker.x[:, :2]), atol=1e-6)
