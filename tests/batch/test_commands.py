import io
import json
import os
import pty
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from shortlist import Client
from testkit.servers import serve


def shortlist(*arguments, **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
    command = [sys.executable, "-m", "shortlist", *map(str, arguments)]
    return subprocess.run(command, text=True, env={**os.environ, "TERM": "xterm"}, **streams)


@pytest.fixture
def rows(ranker, tmp_path):
    table = pd.DataFrame(ranker.x, columns=ranker.names)
    table = table.assign(query=np.arange(400) % 10, label=np.digitize(table.bm25, [0, 1]))
    table.to_csv(tmp_path / "in.csv", index=False)
    return table


def test_score_prints_rows_and_draws_its_bar_on_the_terminal(tmp_path, ranker, rows):
    screen, terminal = pty.openpty()
    options = "--group", "query", "--top-k", 1, "--keep", "query"
    result = shortlist("score", ranker.path, tmp_path / "in.csv", *options, stderr=terminal)
    os.close(terminal)
    with os.fdopen(screen, "rb", buffering=0) as drawn:
        assert b"Scoring" in drawn.read(4096)
    found = pd.read_csv(io.StringIO(result.stdout)).sort_values("query")
    np.testing.assert_allclose(found.score, ranker.scores.reshape(-1, 10).max(axis=0), atol=1e-6)


def test_a_refusal_is_one_line_and_prints_no_rows(tmp_path, ranker, rows):
    with (tmp_path / "in.csv").open("a") as file:
        file.write("1,2,x,4,5,6,7,8\n")
    result = shortlist("score", ranker.path, tmp_path / "in.csv")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert "in.csv, row 401 (line 402), column 'freshness'" in result.stderr


def test_eval_compares_two_models(tmp_path, ranker, rows):
    weaker = ranker.model.copy()
    weaker.shrink(3)
    weaker.save_model(tmp_path / "weaker.cbm")
    result = shortlist(
        *("eval", ranker.path, tmp_path / "in.csv", "--label", "label", "--group", "query"),
        *("--baseline", tmp_path / "weaker.cbm", "--json", tmp_path / "result.json"),
        *("--per-group", tmp_path / "groups.csv"),
    )
    assert "gain: linear" in result.stdout and "ties: average" in result.stdout
    found = json.loads((tmp_path / "result.json").read_text())
    labels = rows.label.to_numpy().reshape(-1, 10).T
    ours, theirs = (
        metrics.ndcg_score(labels, scores.reshape(-1, 10).T, k=10)
        for scores in (ranker.scores, weaker.predict(ranker.x))
    )
    gap = found["differences"]["ndcg@10"]
    assert (found["metrics"]["ndcg@10"], gap["mean"]) == pytest.approx((ours, ours - theirs))
    assert gap["low"] < gap["mean"] < gap["high"]
    expected = metrics.roc_auc_score(rows.label > 0, ranker.scores)
    assert found["metrics"]["auc"] == pytest.approx(expected)
    assert pd.read_csv(tmp_path / "groups.csv")["baseline_ndcg@10"].mean() == pytest.approx(theirs)


def test_scores_equal_the_servers_bit_for_bit(tmp_path, ranker, rows):
    assert not shortlist("score", ranker.path, tmp_path / "in.csv", "-o", tmp_path / "o.pq").stderr
    with serve(ranker.path) as server, Client(server.address) as client:
        served = client.score("ranker", ranker.x)
    found = pd.read_parquet(tmp_path / "o.pq").score.to_numpy()
    np.testing.assert_array_equal(found.astype(served.dtype), served)


def test_quotes_in_an_unescaped_tsv_lose_no_rows(tmp_path, ranker, rows):
    titles = ['"Best" shoes', '"open', "plain", 'a 5"']
    table = rows[:4].assign(title=titles)
    lines = ["\t".join(map(str, row)) for row in [table.columns, *table.to_numpy()]]
    (tmp_path / "in.tsv").write_text("\n".join(lines))
    command = "score", ranker.path, tmp_path / "in.tsv", "-o", tmp_path / "out.tsv"
    assert "row 2 (line 3): a quote opens a cell" in shortlist(*command).stderr
    assert shortlist(*command, "--no-quotes").returncode == 0
    found = pd.read_csv(tmp_path / "out.tsv", sep="\t")
    assert list(found.title) == titles
    np.testing.assert_allclose(found.score, ranker.scores[:4], atol=1e-6)


def test_eval_takes_the_label_and_group_of_a_headerless_file_by_number(tmp_path, ranker, rows):
    rows.to_csv(tmp_path / "bare.tsv", sep="\t", index=False, header=False)
    bare = shortlist("eval", ranker.path, tmp_path / "bare.tsv", "--group", 6, "--label", 7)
    named = shortlist(
        "eval", ranker.path, tmp_path / "in.csv", "--group", "query", "--label", "label"
    )
    assert (bare.returncode, bare.stdout) == (0, named.stdout)
