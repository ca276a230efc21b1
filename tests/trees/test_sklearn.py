"""scikit-learn's estimators, against their own predictions."""

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble, tree
from sklearn.linear_model import Ridge

import shortlist
from shortlist.errors import ModelError
from tests.support.trees import ROWS, assert_close, edge_rows, numbers, tables, target

FEW, HISTOGRAM = {"n_estimators": 4, "random_state": 0}, {"max_iter": 4, "min_samples_leaf": 3}
ESTIMATORS = [
    (tree.DecisionTreeRegressor(), "real"),
    (tree.ExtraTreeClassifier(max_depth=5), "classes"),
    (ensemble.RandomForestRegressor(**FEW), "several"),
    (ensemble.RandomForestClassifier(class_weight="balanced", **FEW), "binary"),
    (ensemble.ExtraTreesClassifier(**FEW), "classes"),
    (ensemble.GradientBoostingRegressor(loss="huber", **FEW), "real"),
    (ensemble.GradientBoostingRegressor(init="zero", **FEW), "real"),
    (ensemble.GradientBoostingClassifier(loss="exponential", **FEW), "binary"),
    (ensemble.GradientBoostingClassifier(**FEW), "classes"),
    (ensemble.HistGradientBoostingRegressor(loss="poisson", **HISTOGRAM), "positive"),
    (ensemble.HistGradientBoostingClassifier(**HISTOGRAM), "binary"),
    (ensemble.HistGradientBoostingClassifier(**HISTOGRAM), "classes"),
]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def predictions(estimator, rows):
    if not hasattr(estimator, "classes_"):
        return estimator.predict(rows)
    chances = estimator.predict_proba(rows)
    return chances[:, 1] if chances.shape[1] == 2 else chances


@pytest.mark.parametrize(("estimator", "labels"), ESTIMATORS, ids=lambda part: str(part)[:30])
def test_each_estimator(estimator, labels, rng):
    x, y = numbers(rng)
    missing = 0 if type(estimator).__name__.startswith("Gradient") else np.nan
    estimator.fit(np.nan_to_num(x, nan=missing), target(labels, y))
    rows = np.nan_to_num(edge_rows(estimator, x, rng), nan=missing).clip(-1e30, 1e30)
    model = shortlist.load(estimator)
    assert_close(model.score(rows), predictions(estimator, rows))
    if hasattr(estimator, "decision_function"):
        assert_close(model.score(rows, raw=True), estimator.decision_function(rows))


def test_categories_in_a_bare_matrix_stay_the_numbers_they_were(rng):
    x, y = numbers(rng)
    x[:, 2] = rng.choice([3, 7, 40, 900, np.nan], ROWS)
    estimator = ensemble.HistGradientBoostingRegressor(categorical_features=[2], **HISTOGRAM)
    estimator.fit(x, y + 3 * np.sin(np.nan_to_num(x[:, 2])))
    x[::7, 2] = 1
    assert_close(shortlist.load(estimator).score(x), estimator.predict(x))


def test_categories_by_name(rng):
    def listings(cities, shops):
        columns = {"city": cities, "shop": shops, "floor": [30, 2, 0]}
        named = {name: pd.Categorical(rng.choice(own, ROWS)) for name, own in columns.items()}
        return pd.DataFrame({"price": rng.normal(size=ROWS), **named})

    frame = listings(["Oslo", "東京", "Lima", None], [10**9, -4, 7])
    y = frame.price + sum(np.sin(3.0 * frame[name].cat.codes) for name in frame.columns[1:])
    estimator = ensemble.HistGradientBoostingClassifier(**HISTOGRAM)
    estimator.fit(frame, np.array(["bad", "fair", "good"])[target("classes", y.to_numpy())])
    model, rows = shortlist.load(estimator), listings(["Lima", "Atlantis", None], [7, 8, -4])
    assert model.schema.outputs == ("bad", "fair", "good")
    for table in tables(rows).values():
        assert_close(model.score(table), estimator.predict_proba(rows))


class Doubling(ensemble.RandomForestRegressor):
    def predict(self, x):
        return 2 * super().predict(x)


@pytest.mark.parametrize(
    ("estimator", "labels", "reason"),
    [
        (Ridge(), "real", "only these are read"),
        (ensemble.AdaBoostRegressor(**FEW), "real", "only these are read"),
        (ensemble.GradientBoostingRegressor(init=Ridge(), **FEW), "real", "a Ridge"),
        (ensemble.RandomForestClassifier(**FEW), "labels", "several targets"),
        (Doubling(**FEW), "real", "its own predictions differ"),
        (ensemble.RandomForestRegressor(), None, "not trained"),
    ],
    ids=lambda part: str(part)[:20],
)
def test_what_is_refused(estimator, labels, reason, rng):
    x, y = numbers(rng)
    if labels:
        estimator.fit(np.nan_to_num(x), target(labels, y))
    with pytest.raises(ModelError, match=reason):
        shortlist.load(estimator)
