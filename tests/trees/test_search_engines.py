"""The models of RankLib, Solr and the LTR plugins, against a plain walk by each one's rules."""

import json

import numpy as np
import pytest
import xgboost

import shortlist
from shortlist.errors import InputError, ModelError
from tests.support.trainers import train_xgboost, xgboost_predictions
from tests.support.trees import assert_close, beside, edge_rows, numbers, with_codes

F32 = np.float32
NAMES = ["bm25", "title", "age", "clicks", "unused"]
THRESHOLDS = [-1.5, -0.1, 0, 0.3, 7.7]
SOLR = "org.apache.solr.ltr"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def load(tmp_path):
    def load(content, **options):
        (tmp_path / "model").write_text(
            content if isinstance(content, str) else json.dumps(content)
        )
        return shortlist.load(tmp_path / "model", **options)

    return load


def grow(rng, depth=4):
    """A leaf's value, or (feature, threshold, left, right)."""
    if not depth or rng.random() < 0.15:
        return round(rng.normal(), 4)
    threshold = float(rng.choice(THRESHOLDS))
    return int(rng.integers(4)), threshold, grow(rng, depth - 1), grow(rng, depth - 1)


def walk(trees, rows, goes_left):
    def leaf(node, row):
        while isinstance(node, tuple):
            node = node[2] if goes_left(row[node[0]], F32(node[1])) else node[3]
        return node

    return np.array([sum(leaf(tree, row) for tree in trees) for row in rows])


def rows_around(rng, values):
    return rng.choice([*beside(np.array(values, F32), F32), np.nan, 0], (400, 5)).astype(F32)


def ranklib_xml(trees, weight):
    def split(node, side=""):
        inside = f"<output> {node} </output>"
        if isinstance(node, tuple):
            sides = split(node[2], ' pos="left"') + split(node[3], ' pos="right"')
            inside = f"<feature> {node[0] + 1} </feature><threshold> {node[1]} </threshold>{sides}"
        return f"\t<split{side}>\r\n{inside}</split>\r\n"

    body = "".join(f'<tree id="1" weight="{weight}">{split(tree)}</tree>' for tree in trees)
    return f"<ensemble>\n{body}</ensemble>\n"


def test_ranklib_trees(load, rng):
    trees, rows = [grow(rng) for _ in range(6)], rows_around(rng, THRESHOLDS)
    total = walk(trees, np.nan_to_num(rows), lambda x, threshold: x <= threshold)
    boosted = "## LambdaMART\n## No. of trees = 6\n\n" + ranklib_xml(trees, 0.1)
    assert_close(load(boosted).score(rows), total / 10)
    assert_close(
        load(boosted, names=NAMES).score(dict(zip(NAMES, rows.T, strict=True))), total / 10
    )
    bagged = "## Random Forests\n" + ranklib_xml(trees[:3], 1.0) + ranklib_xml(trees[3:], 1.0)
    assert_close(load(bagged).score(rows), total / 2)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("## Coordinate Ascent\n## Restart = 5\n1:0.5 3:-2.0E-1", [0.5 - 0.6, -0.2]),
        ("## Linear Regression\n## Lambda = 1.0E-10\n0:4.0 1:0.5 2:1.0 ", [6.5, 3]),
        ("## AdaRank\n2:0.5 2:0.25", [1.5, -0.75]),
        ("## RankBoost\n1:-0.5:2.0 2:2.0:1.0 3:1.5:0.5", [2.5, 2]),
    ],
    ids=["ascent", "regression", "adarank", "rankboost"],
)
def test_ranklib_weights(load, text, expected):
    assert_close(load(text).score([[1, 2, 3], [np.nan, -1, 1]]), expected)


def solr_model(kind, params, norms):
    features = [{"name": name} for name in NAMES]
    for feature, (norm, own) in zip(features, norms, strict=False):
        texts = {key: f"{value}f" for key, value in own.items()}
        feature["norm"] = {"class": f"{SOLR}.norm.{norm}Normalizer", "params": texts}
    return {"class": f"{SOLR}.model.{kind}", "name": "m", "features": features, "params": params}


NORMS = [
    ("MinMax", {"min": 0.3, "max": 9.1}),
    ("Standard", {"avg": -2.2, "std": 0.7}),
    ("MinMax", {"min": 5, "max": 1.1}),
    ("Identity", {}),
]
SHIFT = np.array([0.3, -2.2, 5, 0, 0], F32)
SCALE = np.array([F32(9.1) - F32(0.3), 0.7, F32(1.1) - F32(5), 1, 1], F32)


def rows_around_normalised(rng, slack=0):
    raw = (np.array(THRESHOLDS, F32)[:, None] + F32(slack)) * SCALE + SHIFT
    return np.column_stack([rows_around(rng, column)[:, 0] for column in raw.T])


@pytest.mark.parametrize("missing", [None, "left", "right"])
def test_solr_trees(load, missing, rng):
    def node(tree):
        if not isinstance(tree, tuple):
            return {"value": str(tree)}
        sides = {"left": node(tree[2]), "right": node(tree[3]), "missing": missing or "left"}
        return {"feature": NAMES[tree[0]], "threshold": f"{tree[1]}f", **sides}

    trees, rows = [grow(rng) for _ in range(9)], rows_around_normalised(rng, 1e-6)
    lost = {"feature": "gone", "threshold": "1", "left": {"value": "5"}, "right": {"value": "6"}}
    params = {"trees": [{"weight": "2f", "root": root} for root in [*map(node, trees), lost]]}
    params |= {"isNullSameAsZero": False} if missing else {}
    seen = ((rows if missing else np.nan_to_num(rows)) - SHIFT) / SCALE
    total = walk(trees, seen, lambda x, t: missing == "left" if np.isnan(x) else x <= t + F32(1e-6))
    model = load({"models": [solr_model("MultipleAdditiveTreesModel", params, NORMS)]})
    assert_close(model.score(rows), 2 * total)


def test_a_solr_split_without_its_feature_is_not_taken_for_a_leaf(load):
    root = {"threshold": "1", "left": {"value": "5"}, "right": {"value": "6"}}
    params = {"trees": [{"weight": "1", "root": root}]}
    with pytest.raises(ModelError, match="a feature in every node that splits"):
        load(solr_model("MultipleAdditiveTreesModel", params, []))


def test_solr_linear(load, rng):
    weights, rows = [1, -0.5, 2, 0.25, 0], rows_around_normalised(rng)
    params = {"weights": dict(zip(NAMES, weights, strict=True))}
    expected = (np.nan_to_num(rows) - SHIFT) / SCALE @ weights
    assert_close(load(solr_model("LinearModel", params, NORMS)).score(rows), expected, 5e-6)


def upload(kind, definition, **more):
    return {"model": {"name": "m", "model": {"type": kind, "definition": definition, **more}}}


def test_the_plugins_linear_model_has_names_and_no_order(load):
    weights, columns = {"title": 2, "bm25": 0.5}, {"bm25": [4, 2], "title": [1, None]}
    for document in (
        weights,
        upload("model/linear", weights),
        upload("model/linear", json.dumps(weights)),
    ):
        assert_close(load(document).score(columns), [4, 1])
    assert_close(load(weights, names=NAMES[:3]).score([[4, 1, 9]]), [4])
    with pytest.raises(InputError, match="order"):
        load(weights).score([[4, 1]])


def test_a_stored_model_brings_its_feature_set_and_normalisers(load, rng):
    normalisers = {
        "bm25": {"min_max": {"minimum": 0.3, "maximum": 9.1}},
        "title": {"standard": {"mean": -2.2, "standard_deviation": 0.7}},
    }
    trees, rows = [grow(rng) for _ in range(6)], rows_around_normalised(rng)
    text = "## MART\n" + ranklib_xml(trees, 1)
    stored = upload("model/ranklib", text, feature_normalizers=normalisers)
    with pytest.raises(InputError, match="give its feature set"):
        load(stored)
    stored["model"]["feature_set"] = {"features": [{"name": name} for name in NAMES]}
    seen = np.nan_to_num(rows)
    seen[:, :2] = (seen[:, :2] - SHIFT[:2]) / SCALE[:2]
    found = load({"_id": "model-m", "_source": stored}).score(dict(zip(NAMES, rows.T, strict=True)))
    assert_close(found, walk(trees, seen, lambda x, threshold: x <= threshold))


def test_xgboost_dumps(load, rng, tmp_path):
    x, y = with_codes(rng, *numbers(rng))
    booster = train_xgboost(
        x, y > 0, types=[*"qqqqqc"], objective="binary:logistic", base_score=0.5
    )
    rows = edge_rows(booster, x, rng)
    raw, chances = xgboost_predictions(booster, rows)
    texts = booster.get_dump(dump_format="json", with_stats=True)
    splits = list(map(json.loads, texts))
    for document in (texts, splits, upload("model/xgboost+json", json.dumps(splits))):
        assert_close(load(document).score(rows), raw, 2e-5)
    assert "constant may be missing" in load(splits).engine.describe()["constant"]
    assert_close(
        load({"objective": "binary:logistic", "splits": splits}).score(rows), chances, 2e-5
    )

    names, types = [*NAMES, "shop"], "qqqqqc"
    (tmp_path / "map").write_text("".join(f"{i}\t{names[i]}\t{types[i]}\n" for i in range(6)))
    booster.dump_model(tmp_path / "named", fmap=tmp_path / "map", dump_format="json")
    columns = dict(zip(names, rows.T, strict=True))
    assert_close(shortlist.load(tmp_path / "named").score(columns), raw, 2e-5)
    assert_close(shortlist.load(tmp_path / "named", names=tmp_path / "map").score(rows), raw, 2e-5)
    assert_close(load(splits, names=tmp_path / "map").score(columns), raw, 2e-5)


def test_a_dump_of_gblinear(load, rng):
    x, y = numbers(rng)
    booster = train_xgboost(x, y, booster="gblinear", max_depth=None, base_score=0)
    expected = booster.predict(xgboost.DMatrix(x))
    assert_close(load(booster.get_dump(dump_format="json")).score(x), expected, 2e-5)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("## RankNet\n## Epochs = 100\n1 2", "'RankNet' is not read"),
        ("## MART\n<ensemble><tree weight='1'><split><output>1</output>", "cut short"),
        ("## MART\n<!DOCTYPE a [<!ENTITY b 'c'>]><ensemble/>", "damaged"),
        ("## MART\n<ensemble><tree weight='1' bias='2'/></ensemble>", "'bias' in an ensemble"),
        (solr_model("NeuralNetworkModel", {}, []), "'NeuralNetworkModel' is not read"),
        (solr_model("DefaultWrapperModel", {"resource": "big.json"}, []), "points to 'big.json'"),
        (solr_model("LinearModel", {"weights": {}, "bias": 1}, []), "'bias' in params"),
        (solr_model("LinearModel", {"weights": dict.fromkeys(NAMES, 1)}, [("Log", {})]), "LogNorm"),
        ([solr_model("LinearModel", {}, [])] * 2, "one Solr model, found 'm', 'm'"),
        (upload("model/novel", "{}"), "'model/novel' is not known"),
        ({"objective": "multi:softprob", "splits": [{"nodeid": 0, "leaf": 1}]}, "which class"),
        ([{"nodeid": 0, "leaf": 1, "scale": 2}], "'scale' in a node"),
    ],
    ids=lambda part: part[:20] if isinstance(part, str) else "",
)
def test_what_is_refused(load, content, reason):
    with pytest.raises(ModelError, match=reason):
        load(content)
