import hashlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import ndcg_score

pytest.importorskip("matplotlib")

import shortlist
from models.search import train as recipe
from models.search.generate import generate
from models.search.judgements import Judgements, choose_columns, open_tables, read_judgements
from models.search.params import Params
from shortlist.files import Options
from shortlist.recipes.provenance import provenance
from shortlist.recipes.settings import read_settings
from shortlist.server.repository.listing import scan
from testkit.servers import serve


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    return generate(tmp_path_factory.mktemp("search") / "judged.parquet", queries=80)


@pytest.fixture
def train(monkeypatch, tmp_path):
    """Runs the recipe in this process, and loads its bundle."""
    monkeypatch.setattr("models.search.tradeoff.POINTS", 2)

    def run(data, *flags, out=tmp_path / "ranker"):
        words = ["train.py", "--data", data, "--iterations", 16, "--out", out, *flags]
        monkeypatch.setattr(sys, "argv", list(map(str, words)))
        recipe.main()
        return shortlist.load(out)

    return run


def read(path):
    (table,) = open_tables([path], Options())
    return read_judgements(table, choose_columns(table, None, None, ()))


def metrics(folder):
    return json.loads((folder / "ranker@report" / "metrics.json").read_text())


def context_of(model):
    return [spec.name for spec in model.schema.scoped("context")]


def test_the_script_writes_a_bundle_that_is_served_and_inspected(judged, tmp_path):
    out = tmp_path / "repository" / "search" / "1"
    flags = ["--data", judged, "--mode", "pairwise", "--iterations", "4", "--seed", "3"]
    command = [sys.executable, recipe.__file__, *flags, "--out", out]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "held-out NDCG@10: 0." in printed
    assert list(scan(tmp_path / "repository")["search"].versions) == ["1"]

    report = out.with_name("1@report")
    assert (report / "tradeoff.png").read_bytes().startswith(b"\x89PNG")
    assert pyarrow.csv.read_csv(report / "tradeoff.csv")["trees"].to_pylist() == [1, 2, 4]
    shares = pyarrow.csv.read_csv(report / "importance.csv")["importance"].to_pylist()
    assert shares == sorted(shares, reverse=True) and sum(shares) == pytest.approx(100)

    shown = subprocess.check_output([Path(sys.executable).with_name("shortlist"), "inspect", out])
    hashes = shortlist.load(out).provenance
    assert hashes["data sha256"] == hashlib.sha256(judged.read_bytes()).hexdigest()
    assert all(hashes[f"{part} sha256"].encode() in shown for part in ("data", "params", "code"))

    query = pq.read_table(judged).slice(0, 25)
    context = {name: query[name][0].as_py() for name in ("query_words", "query_newsiness")}
    with serve(tmp_path / "repository") as server, shortlist.Client(server.address) as client:
        served = client.score("search", query.drop_columns(list(context)), context=context)
    np.testing.assert_allclose(served, shortlist.load(out).score(query), atol=1e-6)


@pytest.mark.parametrize("mode", recipe.OBJECTIVES)
def test_each_mode_learns_and_reports_what_catboost_scores(mode, train, judged, tmp_path):
    model = train(judged, "--mode", mode, "--seed", 1)
    assert context_of(model) == ["query_words", "query_newsiness"]

    # A longer run from the same seed starts with the same trees, so the curve can be trusted.
    params = read_settings(Params, recipe.HERE / "params.toml", mode=mode, seed=1, iterations=40)
    learnt, held = read(judged).split(params.held_out)
    assert np.isnan(held.features).any() and not set(learnt.queries) & set(held.queries)
    expected = recipe.fit(learnt, params).predict(held.features, ntree_end=16)
    np.testing.assert_allclose(model.score(held.features), expected, atol=1e-6)

    grades, scores = held.grades.reshape(-1, 25), expected.reshape(-1, 25)
    relevant, found = grades.any(axis=1), metrics(tmp_path)
    assert found["ndcg@10"] == pytest.approx(ndcg_score(grades[relevant], scores[relevant], k=10))
    assert found["ndcg@10"] > found["random_ndcg@10"] + 0.2


def test_the_same_seed_gives_the_same_scores_in_the_same_folder(train, judged):
    first, again, other = (train(judged, "--seed", seed) for seed in (5, 5, 6))
    rows = pq.read_table(judged)
    assert np.array_equal(first.score(rows), again.score(rows))
    assert not np.array_equal(first.score(rows), other.score(rows))
    assert first.provenance == again.provenance
    changed = {name for name, note in first.provenance.items() if other.provenance[name] != note}
    assert changed == {"params", "params sha256"}


def test_the_hashes_follow_contents_and_not_places(tmp_path):
    def hashes(place, data, code):
        (folder := tmp_path / place).mkdir()
        (folder / "data").write_text(data)
        (folder / "train.py").write_text(code)
        return provenance([folder / "data"], {}, folder).items()

    first = hashes("a", "1", "pass")
    assert first == hashes("b", "1", "pass")
    assert dict(first - hashes("c", "2", "pass")).keys() == {"data sha256"}
    assert dict(first - hashes("d", "1", "...")).keys() == {"code sha256"}


@pytest.mark.parametrize("base", [0, 1])
def test_letor_gives_what_parquet_gives(base, judged, tmp_path):
    table = pq.read_table(judged).to_pandas().to_numpy()
    table[::3, 2] = 0
    lines = (
        f"{row[1]:g} qid:{row[0]:g} "
        + " ".join(f"{at}:{value}" for at, value in enumerate(row[2:], base) if value != 0)
        + " # docid = 9:9\n"
        for row in table
    )
    (tmp_path / "train.txt").write_text("".join(lines))
    pq.write_table(pa.table(list(table.T), pq.read_schema(judged).names), tmp_path / "a.parquet")
    letor, parquet = read(tmp_path / "train.txt"), read(tmp_path / "a.parquet")
    assert letor.context() == [f"f{5 + base}", f"f{6 + base}"]
    np.testing.assert_array_equal(letor.features, parquet.features)
    np.testing.assert_array_equal(letor.grades, parquet.grades)


def test_scattered_queries_are_gathered_and_ids_and_text_are_no_features(tmp_path):
    columns = {
        "Query ID": ["b", "a", "b", "a"],
        "doc_id": [1, 2, 3, 4],
        "title": ["w", "x", "y", "z"],
        "Relevance": [0, 1, 2, 3],
        "fresh": [True, None, False, True],
        "words": [2, None, 2, None],
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    found = read(tmp_path / "a.parquet")
    assert (found.names, found.context()) == (("fresh", "words"), ["words"])
    np.testing.assert_array_equal(found.features.T, [[np.nan, 1, 1, 0], [np.nan, np.nan, 2, 2]])
    assert found.grades.tolist() == [1, 3, 0, 2]


def test_a_feature_missing_for_one_document_is_not_context():
    features = np.array([[1, 1], [1, np.nan], [2, 2], [2, 2]])
    assert Judgements(("a", "b"), features, np.ones(4), np.array([0, 0, 1, 1])).context() == ["a"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("qid,stars,x\n1,1,1\n", "give --label COLUMN"),
        ("qid,label,grade,x\n1,1,1,1\n", "give --label COLUMN"),
        ("search,label,x\n1,1,1\n", "give --group COLUMN"),
        ("qid,label\n1,1\n", "expected columns of numbers"),
        ("qid,label,x\n1,1,1\n1,,2\n", "row 2 .*expected a label"),
        ("qid,label,x\n1,1,1\n1,0,high\n", "row 2 .*column 'x'"),
        ("qid,label,x\n1,1,1\n1,-1,2\n", "expected grades from 0"),
        ("qid,label,x\n1,1,1\n1,0,2\n", "no training query"),
        ("1 qid:1 99999999999:1\n", "expected indices up to"),
    ],
)
def test_bad_data_is_refused(text, message, train, tmp_path):
    (tmp_path / "data").write_text(text)
    with pytest.raises(shortlist.ShortlistError, match=message):
        train(tmp_path / "data")
    assert not (tmp_path / "ranker").exists()


def test_a_folder_of_other_files_is_kept(train, judged, tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(shortlist.ShortlistError, match="more than a bundle"):
        train(judged, out=tmp_path)
    with pytest.raises(shortlist.ShortlistError, match="outside it"):
        train(judged, "--report", tmp_path / "ranker" / "report")
    assert [path.name for path in tmp_path.iterdir()] == ["notes"]


@pytest.mark.parametrize(
    ("learn", "test", "width"),
    [
        ("lightgbm_lambdarank/rank.train", "lightgbm_lambdarank/rank.test", 300),
        ("catboost_querywise/train", "catboost_querywise/test", 50),
    ],
)
def test_real_data(learn, test, width, data, train, tmp_path):
    model = train(data / learn, "--test", data / test, "--mode", "pointwise")
    assert len(model.schema.inputs) == width
    assert metrics(tmp_path)["ndcg@10"] > metrics(tmp_path)["random_ndcg@10"] + 0.03


def test_the_index_that_pandas_writes_is_no_feature(tmp_path):
    (tmp_path / "judged.csv").write_text(",qid,label,bm25\n0,1,2,0.5\n1,1,0,0.25\n")
    assert read(tmp_path / "judged.csv").names == ("bm25",)
