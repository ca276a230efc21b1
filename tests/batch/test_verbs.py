import json
import shutil
import sys

import catboost
import lightgbm
import numpy as np
import onnx
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics import ndcg_score

from shortlist import cli
from shortlist.cli import _batch

CASCADE = """
top_k = 8
[[stage]]
model = "light"
keep = 5
[[stage]]
model = "heavy"
version = "stable"
"""
SUM = """
<ir_version: 9, opset_import: ["" : 18]>
total (float[n, 6] x) => (float[n] y) {
    weights = Constant<value_floats = [1.0, 2.0, 3.0, -1.0, -2.0, 0.5]>()
    y = MatMul(x, weights)
}
"""


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Runs a verb in this process, in `tmp_path`, and gives what it printed."""
    monkeypatch.setattr(_batch, "prepare_process", lambda pandas=False: None)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    monkeypatch.chdir(tmp_path)

    def verb(line):
        monkeypatch.setattr(sys, "argv", ["shortlist", *line.split()])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code or capsys.readouterr().out

    return verb


@pytest.fixture
def rows(ranker, tmp_path):
    table = pd.DataFrame(ranker.x, columns=ranker.names)
    table = table.assign(query=np.arange(400) % 10, label=np.digitize(table.bm25, [0, 1]))
    table.to_csv(tmp_path / "in.csv", index=False)
    shutil.copy(ranker.path, tmp_path / "m.cbm")
    return table


def measured(run, line):
    return json.loads(run(f"eval {line} --label label --group query --json -"))


def ndcg(rows, scores):
    lists = rows.assign(score=scores).groupby("query")
    return np.mean([ndcg_score([one.label], [one.score], k=10) for _, one in lists])


@pytest.fixture
def light(tmp_path, ranker):
    """Writes a repository with a cascade, and gives the scores of its first stage."""
    weaker = ranker.model.copy()
    weaker.shrink(3)
    for folder, model in {"light/1": weaker, "heavy/1": ranker.model, "heavy/2": weaker}.items():
        (tmp_path / "repo" / folder).mkdir(parents=True)
        model.save_model(tmp_path / "repo" / folder / "model.cbm")
    (tmp_path / "repo/heavy/routing.toml").write_text('labels = { stable = "1" }')
    (tmp_path / "repo/search/1").mkdir(parents=True)
    (tmp_path / "repo/search/1/pipeline.toml").write_text(CASCADE)
    return weaker.predict(ranker.x)


def test_a_pipeline_scores_and_ranks_each_group_as_a_request(run, ranker, rows, light):
    first = pd.Series(light).groupby(rows["query"]).rank(method="first", ascending=False)
    scores = pd.Series(ranker.scores).where(first <= 5)
    last = scores.groupby(rows["query"]).rank(method="first", ascending=False)
    ranks = last.fillna(first).where(first <= 8)
    assert "--group" in run("score repo/search/1 in.csv")
    run("score repo/search/1 in.csv --group query -o out.csv")
    found = pd.read_csv("out.csv")
    np.testing.assert_allclose(found.score, scores, atol=1e-6)
    np.testing.assert_equal(found["rank"].to_numpy(), ranks.to_numpy())

    report = measured(run, "repo/search/1/pipeline.toml in.csv --ties input --baseline m.cbm")
    gains = (rows.label / np.log2(ranks + 1)).groupby(rows["query"]).sum()
    best = rows.groupby("query").label.apply(lambda x: x.nlargest(10) @ (1 / np.log2(range(2, 12))))
    assert report["metrics"]["ndcg@10"] == pytest.approx((gains / best).mean())
    assert report["unscored"] == 350


def test_a_filter_reads_a_live_feature_from_a_column_and_is_explained(run, tmp_path, rows, light):
    counter = 'counter.seen = {action = "view", by = "item", window = "1d"}'
    (tmp_path / "repo/features.toml").write_text(counter)
    (tmp_path / "repo/search/1/pipeline.toml").write_text(
        '[[stage]]\nfilter = "seen == 0"\n[[stage]]\nmodel = "light"'
    )
    rows.assign(seen=(seen := rows.index % 3 == 0)).to_csv("in.csv")
    for options in "", "--group query":
        run(f"score repo/search/1 in.csv --explain -o out.parquet {options}")
        found = pd.read_parquet("out.parquet")
        np.testing.assert_allclose(found.stage_light, np.where(seen, np.nan, light), atol=1e-6)
        assert (found.decision.str.startswith("dropped") == seen).all()
    assert (found["rank"].isna() == seen).all()


def test_a_pipeline_names_the_version_that_is_missing(run, tmp_path, rows, light):
    shutil.rmtree(tmp_path / "repo/heavy/1")
    assert "expected the version '1'" in run("score repo/search/1 in.csv --group query")


def test_a_network_with_one_matrix_takes_letor_or_named_columns(run, ranker, rows, caplog):
    onnx.save(onnx.parser.parse_model(SUM), "m.onnx")
    expected = pytest.approx(ndcg(rows, ranker.x @ [1, 2, 3, -1, -2, 0.5]))
    dump_svmlight_file(ranker.x, rows.label, "in.svm", zero_based=False, query_id=[*rows["query"]])
    assert json.loads(run("eval m.onnx in.svm --json -"))["metrics"]["ndcg@10"] == expected
    assert measured(run, "m.onnx in.csv")["metrics"]["ndcg@10"] == expected
    assert "by position" in caplog.text
    rows.iloc[:, ::-1].to_csv("in.csv")
    named = measured(run, f"m.onnx in.csv --names {','.join(ranker.names)}")
    assert named["metrics"]["ndcg@10"] == expected


def test_names_bind_a_model_that_was_trained_without_any(run, ranker, rows):
    trained = lightgbm.train({"verbose": -1}, lightgbm.Dataset(ranker.x, ranker.scores), 3)
    trained.save_model("m.txt")
    rows.iloc[:, ::-1].to_csv("in.csv")
    run(f"score m.txt in.csv -o out.csv --names {','.join(ranker.names)}")
    np.testing.assert_allclose(pd.read_csv("out.csv").score, trained.predict(ranker.x), atol=1e-6)


@pytest.mark.parametrize("unjudged", ["zero", "skip"])
def test_eval_takes_a_column_as_baseline_and_rows_without_a_label(run, ranker, rows, unjudged):
    rows = rows.assign(
        label=rows.label.where(rows.index % 7 > 0), old=rows.clicks, new=ranker.scores
    )
    rows.to_csv("in.csv", index=False)
    report = measured(run, f"m.cbm in.csv --baseline old --unjudged {unjudged}")
    rows = rows.fillna({"label": 0}) if unjudged == "zero" else rows.dropna(subset="label")
    assert report["unjudged"] == 58
    assert report["metrics"]["ndcg@10"] == pytest.approx(ndcg(rows, rows.new))
    assert report["baseline"]["ndcg@10"] == pytest.approx(ndcg(rows, rows.old))
    assert "names no file" in run("eval m.cbm in.csv --label label --group query --baseline m2.cbm")


def test_explain_adds_the_trainers_shap_values(run, ranker, rows):
    run("score m.cbm in.csv --explain --group query --keep query -o out.csv")
    found = pd.read_csv("out.csv")
    names = [f"shap_{name}" for name in (*ranker.names, "expected_value")]
    expected = ranker.model.get_feature_importance(catboost.Pool(ranker.x), type="ShapValues")
    assert list(found) == ["query", "score", "rank", *names]
    np.testing.assert_allclose(found[names], expected, atol=1e-5)


def test_a_ranklib_model_takes_a_file_with_more_features_than_it_uses(run, tmp_path):
    (tmp_path / "m.txt").write_text("## Coordinate Ascent\n1:2.0 2:0.5\n")
    (tmp_path / "in.txt").write_text("1 qid:1 1:1 2:4 3:9\n0 qid:1 2:2 7:1\n")
    (tmp_path / "bare.csv").write_text("1,4,9\n0,2,0\n")
    (tmp_path / "named.csv").write_text("a,b,c\n1,4,9\n")
    for source in "in.txt", "bare.csv":
        run(f"score m.txt {source} -o out.csv")
        assert pd.read_csv("out.csv").score.tolist() == pytest.approx([4, 1])
    assert "--names" in run("score m.txt named.csv")
