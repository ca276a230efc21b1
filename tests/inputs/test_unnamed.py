import catboost
import numpy as np
import pandas as pd
import pytest

import shortlist


def test_columns_numbered_from_one_are_not_read_shifted():
    x = np.random.default_rng(0).normal(size=(50, 3))
    x[:, 0] = 0
    trained = catboost.CatBoostRegressor(iterations=5, verbose=False, allow_writing_files=False)
    model = shortlist.load(trained.fit(x, x.sum(axis=1)))
    renamed = pd.DataFrame(x, columns=list("abc"))
    np.testing.assert_allclose(model.score(renamed), trained.predict(x), atol=1e-6)
    with pytest.raises(shortlist.ShortlistError, match="only partly match"):
        model.score(pd.DataFrame(x, columns=[1, 2, 3]))


def test_a_dict_has_no_order_to_bind_by():
    x = np.random.default_rng(0).normal(size=(50, 3))
    trained = catboost.CatBoostRegressor(iterations=5, verbose=False, allow_writing_files=False)
    model = shortlist.load(trained.fit(x, x.sum(axis=1)))
    for unordered in dict(zip("abc", x.T, strict=True)), [{"a": 1, "b": 2, "c": 3}]:
        with pytest.raises(shortlist.ShortlistError, match="names="):
            model.score(unordered)
    np.testing.assert_allclose(model.score({"X": x}), trained.predict(x), atol=1e-6)
    with pytest.raises(shortlist.ShortlistError, match="expected 3 columns"):
        model.score({"X": x[:, :2]})
