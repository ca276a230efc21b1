import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import shortlist
from shortlist.batch import ranking
from shortlist.batch.job import Job, Scoring
from shortlist.batch.scoring import Output, write_scores
from shortlist.errors import InputError
from shortlist.files import Options, lines, open_table
from shortlist.files.formats import parquet as columnar

WRITERS = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "tsv": lambda table, path: table.to_csv(path, index=False, sep="\t"),
    "parquet": lambda table, path: table.to_parquet(path, row_group_size=150),
    "jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
}
QUIET = {"verbose": -1, "num_threads": 1, "min_data_in_leaf": 3, "min_data_per_group": 3}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(lines, "HEAD", 4000)
    monkeypatch.setattr(lines, "chunk_bytes", lambda: 8000)
    monkeypatch.setattr(columnar, "MOST_ROWS", 64)
    monkeypatch.setattr(ranking, "PENDING_ROWS", 100)


@pytest.fixture(scope="module")
def model(ranker):
    return shortlist.load(ranker.path)


@pytest.fixture
def rows(ranker):
    table = pd.DataFrame(ranker.x, columns=ranker.names).iloc[:, ::-1]
    ids = {"doc": [f"{n:05}" for n in range(400)], "big": np.arange(400) + 2**62 + 1}
    return table.assign(**ids, query=[f"q{n % 37}" for n in range(400)])


def score(model, source, target, scoring=None, **output):
    table = open_table(source, Options(model=model.schema))
    write_scores(Job(model, table, scoring or Scoring()), Output(target, **output))
    if target.suffix == ".parquet":
        return pd.read_parquet(target)
    return pd.read_csv(target, dtype={"doc": str})


@pytest.mark.parametrize("target", ["csv", "parquet"])
@pytest.mark.parametrize("kind", WRITERS)
def test_scores_are_the_trainers_and_other_columns_pass_through(
    tmp_path, ranker, model, rows, kind, target
):
    WRITERS[kind](rows, source := tmp_path / f"in.{kind}")
    found = score(model, source, tmp_path / f"out.{target}")
    assert list(found) == [*rows, "score"]
    np.testing.assert_allclose(found.score, ranker.scores, atol=1e-6)
    assert found.doc.tolist() == rows.doc.tolist()
    assert found.big.astype(int).tolist() == rows.big.tolist()


@pytest.mark.parametrize("top_k", [None, 3])
@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_scattered_groups_are_ranked_in_input_order(tmp_path, model, rows, kind, top_k):
    rows = pd.concat([rows, rows[:80]], ignore_index=True)
    WRITERS[kind](rows, source := tmp_path / f"in.{kind}")
    found = score(model, source, tmp_path / f"out.{kind}", Scoring("Query"), top_k=top_k)
    scores = pd.Series(model.score(rows))
    rows["rank"] = scores.groupby(rows["query"]).rank(method="first", ascending=False)
    expected = rows[rows["rank"] <= (top_k or 999)]
    assert found[["doc", "rank"]].values.tolist() == expected[["doc", "rank"]].values.tolist()


def test_lines_are_copied_as_they_were_written(tmp_path, ranker, model):
    header, source = ",".join([*ranker.names, "note"]), tmp_path / "in.csv"
    source.write_text(f'{header}\r\n1.50,+2,1e3,,NA,007,"a"\r\n')
    score(model, source, tmp_path / "out.csv")
    assert (
        (tmp_path / "out.csv").read_text().startswith(f'{header},score\n1.50,+2,1e3,,NA,007,"a",')
    )
    score(model, source, tmp_path / "out.csv", keep=["title_match", "bm25"])
    assert (tmp_path / "out.csv").read_text().startswith("title_match,bm25,score\n007,1.50,")
    source.write_text(f"{header}\n1.50,+2,1e3,,NA,007,=A1\n")
    assert score(model, source, tmp_path / "out.csv").note[0] == "'=A1"


def test_values_on_a_border_score_as_they_do_in_the_trainer(tmp_path, ranker, model):
    borders = np.array(ranker.model.get_borders()[0])
    x = pd.DataFrame(0.0, range(3 * len(borders)), ranker.names)
    x["bm25"] = np.r_[borders, borders + 1e-11, borders - 1e-11]
    x.to_csv(tmp_path / "in.csv", index=False)
    found = score(model, tmp_path / "in.csv", tmp_path / "out.csv")
    np.testing.assert_allclose(found.score, ranker.model.predict(x), atol=1e-6)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_file_with_no_rows_gives_one_with_no_rows(tmp_path, model, rows, kind):
    WRITERS[kind](rows[:0], source := tmp_path / f"in.{kind}")
    found = score(model, source, tmp_path / f"out.{kind}", Scoring("query"))
    assert (list(found), len(found)) == ([*rows, "score", "rank"], 0)


@pytest.mark.parametrize("kind", ["csv", "parquet", "jsonl"])
def test_a_bad_cell_is_located_and_nothing_is_written(tmp_path, model, rows, kind):
    rows["clicks"] = rows.clicks.astype(str)
    rows.loc[333, "clicks"] = "many"
    WRITERS[kind](rows, source := tmp_path / f"in.{kind}")
    with pytest.raises(InputError, match=rf"in\.{kind}, row 334.*column 'clicks'.*'many'"):
        score(model, source, tmp_path / "out.parquet")
    assert list(tmp_path.iterdir()) == [source]


def test_context_fills_a_missing_column(tmp_path, ranker, model, rows):
    given, target = rows.drop(columns="query_len"), tmp_path / "out.csv"
    with pytest.raises(InputError, match=r"missing 1 .*'query_len'"):
        score(model, given, target)
    found = score(model, given, target, Scoring(context={"query_len": "0.5"}))
    expected = ranker.model.predict(given.assign(query_len=0.5)[ranker.names])
    np.testing.assert_allclose(found.score, expected, atol=1e-6)


def test_an_old_score_is_not_replaced_unasked(tmp_path, model, rows):
    with pytest.raises(InputError, match="--name"):
        score(model, rows.assign(score=0), tmp_path / "out.csv")
    assert score(model, rows.assign(score=0), tmp_path / "out.csv", drop=["score"]).score.any()


def test_a_model_without_names_binds_by_position(tmp_path, caplog, ranker, rows):
    data = lightgbm.Dataset(ranker.x, np.digitize(ranker.scores, [-1, 0]))
    trained = lightgbm.train({**QUIET, "objective": "multiclass", "num_class": 3}, data, 3)
    model, given, target = shortlist.load(trained), rows[["doc", *ranker.names]], tmp_path / "o.csv"
    with pytest.raises(InputError, match="--ignore"):
        score(model, given, target)
    found = score(model, given, target, Scoring(ignore=["doc"]), keep=[])
    np.testing.assert_allclose(found, trained.predict(ranker.x), atol=1e-6)
    assert "binding by position" in caplog.text
    # A column that has another purpose never makes up for a missing feature.
    with pytest.raises(InputError, match="expected 6 columns"):
        score(model, given.iloc[:, 1:], target, Scoring(group=ranker.names[0]), by="0")


def test_categories_in_text_score_as_in_the_trainer(tmp_path):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(
        {"shop": rng.choice([3, 10, 25, np.nan], 200), "site": ["a", "", "NA", "07"] * 50}
    )
    y = x.shop.fillna(7) + x.site.str.len()
    x.to_csv(source := tmp_path / "in.csv")
    shops = x[["shop"]].astype("Int64").astype("category")
    codes = lightgbm.Dataset(x[["shop"]], y, categorical_feature=["shop"])
    sites = catboost.CatBoostRegressor(5, verbose=False, thread_count=1, allow_writing_files=False)
    for trained, columns in [
        (lightgbm.train(QUIET, lightgbm.Dataset(shops, y), 5), shops),
        (lightgbm.train(QUIET, codes, 5), x[["shop"]]),
        (sites.fit(x[["site"]], y, cat_features=["site"]), x[["site"]]),
    ]:
        found = score(shortlist.load(trained), source, tmp_path / "out.csv")
        np.testing.assert_allclose(found.score, trained.predict(columns), atol=1e-6)


def test_absent_values_are_missing_for_xgboost(tmp_path, ranker):
    source = tmp_path / "in.svm"
    dump_svmlight_file(np.where(ranker.x > 0.5, 0, ranker.x), ranker.scores, str(source))
    data = xgboost.DMatrix(*load_svmlight_file(source))
    trained = xgboost.train({"nthread": 1}, data, 5)
    found = score(shortlist.load(trained), source, tmp_path / "out.csv")
    np.testing.assert_allclose(found.score, trained.predict(data), atol=1e-5)


def test_lightgbms_own_example(tmp_path, data):
    folder = data / "lightgbm_lambdarank"
    settings = {**QUIET, "objective": "lambdarank"}
    trained = lightgbm.train(settings, lightgbm.Dataset(folder / "rank.train"), 3)
    found = score(shortlist.load(trained), folder / "rank.test", tmp_path / "out.csv")
    np.testing.assert_allclose(found.score, trained.predict(folder / "rank.test"), atol=1e-6)


def test_catboosts_own_example(tmp_path, data):
    source = data / "catboost_querywise/train"
    pool = catboost.Pool(str(source), column_description=f"{source}.cd", thread_count=1)
    trained = catboost.CatBoost({"iterations": 5, "thread_count": 1, "allow_writing_files": False})
    trained.fit(pool, verbose=False)
    found = score(shortlist.load(trained), source, tmp_path / "out.parquet")
    np.testing.assert_allclose(found.score, trained.predict(pool), atol=1e-6)
