"""Trees with categories and missing values, by id, against each trainer."""

import numpy as np
import pandas as pd
import pytest

import shortlist

RNG = np.random.default_rng(0)
USERS = pd.DataFrame(
    {
        "user_id": [f"{row:03}" for row in range(12)],
        "age": RNG.uniform(10, 80, 12),
        "city": RNG.choice(["Oslo", "Lima", "007", "7"], 12),
    }
)
ITEMS = pd.DataFrame(
    {
        "item_id": np.arange(40) + 2**33,
        "price": np.where(RNG.random(40) < 0.2, np.nan, RNG.random(40)),
        "genre": RNG.choice(["jazz", "rock", "folk", "pop", "10"], 40),
        "year": RNG.integers(1990, 2030, 40),
    }
)
LOG = pd.DataFrame(
    {
        "user_id": RNG.choice(USERS.user_id, 600),
        "item_id": RNG.choice(ITEMS.item_id, 600),
        "hour": RNG.integers(0, 24, 600),
        "match": RNG.random(600),
    }
)
CATEGORIES = ["user_id", "city", "genre"]
ROWS = LOG.merge(USERS).merge(ITEMS).astype(dict.fromkeys(CATEGORIES, "category"))
LABELS = (
    ROWS.drop(columns="match").rank(numeric_only=True).sum(axis=1) // 300 + ROWS.match * 2
) + sum(ROWS[name].cat.codes % 3 for name in CATEGORIES)


def catboost_model():
    from catboost import CatBoostRegressor

    options = {"verbose": False, "thread_count": 1, "allow_writing_files": False}
    model = CatBoostRegressor(30, depth=4, cat_features=[*CATEGORIES, "item_id"], **options)
    model.fit(ROWS, LABELS)
    return model, model.predict


def lightgbm_model(**options):
    import lightgbm

    options |= {"verbose": -1, "num_threads": 1, "min_data_per_group": 5, "num_leaves": 12}
    model = lightgbm.train(options, lightgbm.Dataset(ROWS, LABELS), 20)
    return model, model.predict


def xgboost_model():
    import xgboost

    model = xgboost.XGBClassifier(n_estimators=8, max_depth=4, enable_categorical=True, n_jobs=1)
    model.fit(ROWS, LABELS.astype(int) % 3)
    return model, model.predict_proba


TRAINERS = {
    "catboost": catboost_model,
    "lightgbm": lightgbm_model,
    "lightgbm, linear": lambda: lightgbm_model(linear_tree=True),
    "xgboost": xgboost_model,
}


@pytest.fixture(scope="module", params=TRAINERS)
def trained(request):
    return TRAINERS[request.param]()


@pytest.fixture(scope="module", params=["csv", "parquet"])
def model(request, trained, tmp_path_factory):
    """It has only the first 30 items and 11 users."""
    folder, tables = tmp_path_factory.mktemp("trainers"), {}
    for name, table in {"users": USERS[:11], "items": ITEMS[:30]}.items():
        tables[name] = folder / f"{name}.{request.param}"
        getattr(table, f"to_{request.param}")(tables[name], index=False)
    return shortlist.load(shortlist.compile(trained[0], folder / "b", context=["hour"], **tables))


def rows_of(user):
    return ROWS[ROWS.user_id == user].assign(hour=9)


@pytest.mark.parametrize("user", ["000", "007"])
def test_stored_and_new_items(model, trained, user):
    rows = rows_of(user)
    scores = model.score(
        rows[["item_id", "match"]],
        ids=rows.item_id,
        user=user,
        context={"hour": 9},
        items=ITEMS[30:],
    )
    np.testing.assert_allclose(scores, trained[1](rows), atol=1e-5)


def test_an_id_that_is_an_input_completes_a_profile_in_the_request(model, trained):
    rows = rows_of("011")
    context = {"hour": 9, "age": USERS.age[11], "city": USERS.city[11]}
    columns = rows[["match", "price", "genre", "year"]]
    scores = model.score(columns, ids=rows.item_id.astype(str), user="011", context=context)
    np.testing.assert_allclose(scores, trained[1](rows), atol=1e-5)


def test_unknown_items_do_not_move_the_others(model, trained):
    rows = rows_of("003")
    output = model.schema.outputs[0]
    ranking = model.rank(
        rows[["match"]], ids=rows.item_id, user="003", context={"hour": 9}, output=output
    )
    known = rows.item_id.isin(ITEMS.item_id[:30]).to_numpy()
    assert ranking.scored.tolist() == known[ranking.indices].tolist() == sorted(known, reverse=True)
    expected = trained[1](rows)[ranking.indices[ranking.scored]]
    np.testing.assert_allclose(ranking.scores[ranking.scored], expected, atol=1e-5)


def test_a_profile_that_no_tree_uses(tmp_path):
    import lightgbm

    rows = ROWS[["match"]].assign(age=30.0)
    booster = lightgbm.train({"verbose": -1, "num_threads": 1}, lightgbm.Dataset(rows, LABELS), 2)
    model = shortlist.load(shortlist.compile(booster, tmp_path, users=USERS))
    for arguments in ({"user": "003"}, {"user": "new", "context": {"age": 30}}):
        scores = model.score(rows[["match"]], **arguments)
        np.testing.assert_allclose(scores, booster.predict(rows), atol=1e-6)
