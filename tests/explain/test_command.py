"""`shortlist explain`, as a user runs it."""

import re
import subprocess
import sys

import catboost
import numpy as np
import pandas as pd
import pytest

import shortlist
from shortlist.batch.scorer import Scoring
from shortlist.explain import study as studies
from shortlist.explain.findings import importance, lead_by_input
from shortlist.explain.study import Comparison, study
from shortlist.explain.views import as_page, as_text
from shortlist.files import open_table
from tests.support.trainers import train_catboost

HOSTILE = "<script>\x1b[2J"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("shop")
    frame = pd.DataFrame(rng.normal(size=(500, 2)), columns=["price", "<b>age"])
    frame["brand"] = rng.choice(["acme", HOSTILE, "zed"], 500)
    y = frame["<b>age"] - 3 * frame.price + 2 * (frame.brand == HOSTILE)
    frame.loc[::7, "price"] = np.nan
    trained = train_catboost(frame, y, ["brand"], iterations=20)
    trained.save_model(folder / "shop.cbm")
    frame.assign(item_id=np.arange(500) + 1000).to_csv(folder / "rows.csv", index=False)
    shap = trained.get_feature_importance(
        catboost.Pool(frame, cat_features=["brand"]), "ShapValues"
    )
    return folder, frame, shap


def run(folder, *options):
    command = [sys.executable, "-m", "shortlist", "explain", "shop.cbm", "rows.csv", *options]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_two_rows_are_compared_and_a_page_is_written(shop):
    folder, _, shap = shop
    worse, better = sorted([2, 9], key=lambda row: shap[row - 1].sum())
    done = run(folder, "--rows", f"{worse},{better}")
    assert f"Row {better} beats row {worse}" in done.stdout, done.stderr
    shown = re.search(r"^price .* (\S+)$", done.stdout, re.MULTILINE)[1]
    assert float(shown) == pytest.approx(shap[better - 1, 0] - shap[worse - 1, 0], rel=0.01)
    page = (folder / "explanation.html").read_text()
    assert page.count("<svg") == 2 and "Missing in 14.4% of rows" in page
    assert "&lt;script&gt;" in page and "&lt;b&gt;age" in page
    assert not re.search(r"<script|<b>|https?:|\x1b", page) and "\x1b" not in done.stdout


def test_the_page_never_replaces_the_rows(shop):
    before = (shop[0] / "rows.csv").read_bytes()
    assert run(shop[0], "-o", "rows.csv").returncode == 1
    assert (shop[0] / "rows.csv").read_bytes() == before


def test_the_best_two_are_found_outside_the_sample(shop, monkeypatch):
    folder, _, shap = shop
    monkeypatch.setattr(studies, "SAMPLE_ROWS", 100)
    found = study(
        shortlist.load(folder / "shop.cbm"), open_table(folder / "rows.csv"), Comparison(Scoring())
    )
    best = np.sort(shap.sum(axis=1))[::-1]
    np.testing.assert_allclose(found.scores[found.pair], best[:2])
    assert sum(r.amount for r in lead_by_input(found, 1)) == pytest.approx(best[0] - best[1])
    assert "a sample of 100 of the 500 rows" in as_text(found, 3)
    np.testing.assert_allclose(importance(found), np.abs(shap[:, :-1]).mean(axis=0), rtol=0.3)


def test_one_row_by_id_and_a_row_that_is_not_there(shop, tmp_path):
    folder, frame, shap = shop
    items = frame[["price", "brand"]].assign(item_id=np.arange(500))
    model = shortlist.load(shortlist.compile(folder / "shop.cbm", tmp_path / "b", items=items))
    table, scoring = (
        open_table({"item_id": [4]}),
        Scoring(context={"<b>age": str(frame.iloc[4, 1])}),
    )
    found = study(model, table, Comparison(scoring))
    np.testing.assert_allclose(found.contributions, shap[4:5, :-1], atol=1e-9)
    assert "Row 1 (item 4) scores" in as_page(found, 5, "shop", "rows")
    with pytest.raises(shortlist.ShortlistError, match=r"row 2, but .* has 1 rows"):
        study(model, table, Comparison(scoring, (1, 2)))
