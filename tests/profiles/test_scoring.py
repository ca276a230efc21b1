"""Scoring by id, profiles in the request and cold starts, against CatBoost."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from shortlist.errors import InputError
from shortlist.inputs.ids import as_ids
from testkit.profiles import ITEM, USER


@pytest.fixture(scope="module")
def model(catalogue, tmp_path_factory):
    return catalogue.compile(tmp_path_factory.mktemp("bundle"))


@pytest.fixture(scope="module")
def forgiving(catalogue, tmp_path_factory):
    items = {**catalogue.items(), "author": np.arange(300) + 2**40, "topic": np.eye(300, 2)}
    return catalogue.compile(
        tmp_path_factory.mktemp("bundle"),
        items=items,
        default_item=catalogue.profile(ITEM, 390),
        default_user=catalogue.profile(USER, 391),
        attributes=["author", "topic", "clicks"],
    )


@pytest.mark.parametrize("count", [1, 2, 63, 64, 65, 300])
def test_ids_score_like_their_profiles(model, catalogue, count):
    rows = np.random.default_rng(count).integers(300, size=count)
    catalogue.check(model.score(catalogue.live(count), ids=rows * 10, user="u3"), rows, 3)


def test_other_ways_to_send_the_same_request(model, catalogue):
    live, ids = catalogue.live(2), [70, 20]
    for candidates, given in [
        (live, ["70", "20"]),
        (live, np.array(ids, np.uint16)),
        (np.column_stack(list(live.values())), ids),
        (pd.DataFrame({"item_id": ids, **live}), pd.Series(ids)),
    ]:
        catalogue.check(model.score(candidates, ids=given, user="u3"), [7, 2], 3)


def test_ids_alone(model, catalogue):
    context = catalogue.profile(["bm25", "title_match"], 0)
    catalogue.check(model.score(ids=[70], user="u3", context=context), [7], 3)
    assert model.score(ids=[], user="u3", context=context).shape == (0,)
    assert len(model.rank(catalogue.live(0), ids=[], user="u3")) == 0


def test_score_names_the_unknown_items(model, catalogue):
    with pytest.raises(InputError, match="2 of the item ids: '070', '5'"):
        model.score(catalogue.live(3), ids=["070", "70", "5"], user="u3")


def test_rank_lists_unknown_items_last_without_a_score(model, catalogue):
    ranking = model.rank(catalogue.live(4), ids=[5, 70, -1, 20], user="u3")
    assert ranking.ids[2:] == [5, -1] and ranking.scored.tolist() == [True, True, False, False]
    assert np.isnan(ranking.scores[2:]).all() and (ranking.fresh, ranking.unknown) == (0, 2)
    catalogue.check(ranking.scores[:2], [0, 7, 0, 2], 3, ranking.indices[:2])
    assert not model.rank(catalogue.live(2), ids=[5, 6], user="u3").scored.any()


def test_an_error_names_the_row_of_the_request_after_an_unknown_item(model):
    live = {"bm25": [None, None, "high"], "title_match": [1, 2, 3]}
    with pytest.raises(InputError, match="row 2, input 'bm25'"):
        model.rank(live, ids=[5, 70, 20], user="u3")


@pytest.mark.parametrize("user", ["U3", 3, "", 2**70])
def test_an_unknown_user_is_an_error(model, catalogue, user):
    with pytest.raises(InputError, match=f"no profile for the user {user!r}"):
        model.rank(catalogue.live(1), ids=[70], user=user)


@pytest.mark.parametrize("ids", [None, [70, 12345]])
def test_item_profiles_as_columns(model, catalogue, ids):
    columns = {**catalogue.live(2), **catalogue.columns(ITEM, [350, 351])}
    catalogue.check(model.score(columns, ids=ids, user="u3"), [350, 351], 3)
    assert model.rank(columns, ids=ids, user="u3").fresh == 2


@pytest.mark.parametrize("user", [None, "u3", "newcomer"])
def test_a_user_profile_in_context(model, catalogue, user):
    ranking = model.rank(
        catalogue.live(2), ids=[70, 20], user=user, context=catalogue.profile(USER, 350)
    )
    catalogue.check(ranking.scores, [7, 2], 350, ranking.indices)
    assert (ranking.fresh, ranking.unknown) == (1, 0)


@pytest.mark.parametrize("ids", [{}, {"ids": np.arange(400), "user": "newcomer"}])
def test_a_bare_matrix_of_every_input_needs_no_table(model, ranker, ids):
    np.testing.assert_allclose(model.score(ranker.x, **ids), ranker.scores, atol=1e-6)


def test_items_add_to_and_replace_stored_profiles(model, catalogue):
    items = catalogue.items([350, 351, 352], ids=["new", "20", "unasked"])
    ids = ["70", "new", "gone", "20", "new", "10"]
    ranking = model.rank(catalogue.live(6), ids=ids, user="u3", items=items)
    assert (ranking.fresh, ranking.unknown, ranking.ids[-1]) == (3, 1, "gone")
    catalogue.check(ranking.scores[:5], [7, 350, 0, 351, 350, 1], 3, ranking.indices[:5])
    catalogue.check(model.score(catalogue.live(1), ids=[20], user="u3"), [2], 3)


def test_a_fresh_item_scores_the_same_bits_as_a_stored_one(model, catalogue):
    stored = model.score(catalogue.live(1), ids=[70], user="u3")
    fresh = model.score(catalogue.live(1), ids=[1], user="u3", items=catalogue.items([7], [1]))
    assert stored.tolist() == fresh.tolist()


def test_requests_that_do_not_fit(model, catalogue):
    live, item = catalogue.live(1), catalogue.items([7])
    for candidates, arguments, message in [
        (live, {"ids": None}, "pass ids"),
        (live, {"user": None}, "pass user"),
        ({**live, "clicks": [1.0]}, {}, "all of the item profile"),
        (live, {"items": {"item_id": [1], "clicks": [1.0]}}, "items: .*'freshness', 'length'"),
        (live, {"items": catalogue.columns(ITEM, [7])}, "items: .*'item_id'"),
        (live, {"items": catalogue.items([7, 7])}, "items: row 1.*duplicate of 70"),
        ({**live, **item}, {"items": item}, "keep one"),
    ]:
        with pytest.raises(InputError, match=message):
            model.score(candidates, **{"ids": [70], "user": "u3", **arguments})


def test_default_profiles_stand_in_and_are_counted(forgiving, catalogue):
    items = catalogue.items([350], [6])
    ranking = forgiving.rank(catalogue.live(3), ids=[5, 70, 6], user="who", items=items)
    assert ranking.scored.all() and (ranking.fresh, ranking.unknown) == (1, 2)
    catalogue.check(ranking.scores, [390, 7, 350], 391, ranking.indices)
    catalogue.check(forgiving.score(catalogue.live(2), ids=[5, 70], user="u3"), [390, 7], 3)


def test_attributes_are_the_raw_columns(forgiving, model, catalogue):
    assert forgiving.attribute_names == ("author", "topic", "clicks")
    columns, found = forgiving.attributes(["topic", "author"], as_ids(["10", "5", "0"]))
    assert found.tolist() == [True, False, True]
    assert columns["author"].tolist() == [2**40 + 1, 0, 2**40]
    assert columns["topic"].tolist() == [[0, 1], [0, 0], [1, 0]]
    assert forgiving.attributes(["topic"], as_ids([]))[0]["topic"].shape == (0, 2)
    with pytest.raises(InputError, match=r"'author'.*--attributes"):
        model.attributes(["author"], as_ids([0]))


def test_sample_ids_spread_over_the_table(forgiving):
    assert forgiving.sample_ids("item", 2) == (0, 2990)
    assert forgiving.sample_ids("user", 1000) == tuple(f"u{row}" for row in range(20))


def test_threads_share_a_model_from_its_first_request(catalogue, tmp_path):
    model = catalogue.compile(tmp_path)

    def call(user):
        rows = np.arange(user, 300, 7)
        return model.score(catalogue.live(len(rows)), ids=rows * 10, user=f"u{user}"), rows, user

    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(call, range(20)):
            catalogue.check(*result)


def test_a_dropped_model_unmaps_its_tables_without_the_collector(catalogue, tmp_path):
    model = catalogue.compile(tmp_path)
    model.score(catalogue.live(1), ids=[1], user="u3", items=catalogue.items([7], [1]))
    table = weakref.ref(model.tables["item"])
    gc.disable()
    try:
        del model
        assert table() is None
    finally:
        gc.enable()
