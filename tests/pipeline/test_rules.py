import numpy as np
import pytest
from numpy.testing import assert_allclose

import shortlist
from shortlist.errors import InputError, ModelError
from shortlist.features.state.keys import ABSENT, as_codes
from shortlist.inputs.ids import as_ids
from shortlist.inputs.request import as_call
from shortlist.results import rank_request
from shortlist.schema import Input
from testkit.profiles import Catalogue

NAN = np.nan
SHOP = {
    "stars": np.float32([5, 0.1, NAN, 3, 1, 4]),
    "brand": ["acme", "acme", None, "bolt", "acme", "7"],
    "promoted": [False, True, False, False, True, False],
    "base": [6.0, 5, 4, 3, 2, 1],
}
SENT = 'sent = ["stars", "brand", "promoted", "base", "least", "wanted"]\n'
IDS = [10, 11, 0, 13, 14, 2**62 + 1]


def rank(bound, candidates=None, **arguments):
    call = as_call("", candidates, "", arguments)
    return rank_request(bound.evaluate(call.request), call.request, call.top_k, None)


@pytest.mark.parametrize(
    "condition, context, kept",
    [
        ("stars > 1", {}, [0, 3, 5]),
        ("not stars > 1", {}, [1, 4]),
        ("stars != 3", {}, [0, 1, 4, 5]),
        ("stars <= 0.1 or stars in [3, 4.0]", {}, [1, 3, 5]),
        ("1 <= stars < 4", {}, [3, 4]),
        ("stars > 4 or missing(stars)", {}, [0, 2]),
        ("not (stars > 4 and base < 3)", {}, [0, 1, 2, 3, 4, 5]),
        ("not (stars > 4 or base < 3)", {}, [1, 3]),
        ("coalesce(stars, 9) > 4", {}, [0, 2]),
        ("promoted", {}, [1, 4]),
        ("promoted == false and brand != 'acme'", {}, [3, 5]),
        ("brand == 7", {}, [5]),
        ("brand not in ['acme', 'x']", {}, [3, 5]),
        ("missing(brand)", {}, [2]),
        (f"id == {2**62} or item_id in (0, 13)", {}, [2, 3]),
        ("id == user", {}, [1]),
        ("stars >= least", {"least": 4}, [0, 5]),
        ("least > 9", {"least": 4}, []),
        ("brand == least", {"least": "bolt"}, [3]),
        ("id in wanted", {"wanted": [14, 10]}, [0, 4]),
        ("id not in wanted", {"wanted": [14]}, [0, 1, 2, 3, 5]),
        ("id not in wanted", {"wanted": []}, [0, 1, 2, 3, 4, 5]),
        ("rank(stars) <= 2", {}, [0, 5]),
        ("input('stars') * 2 > base", {}, [0, 3, 5]),
    ],
)
def test_a_filter_keeps_what_is_known_to_pass(pipeline, condition, context, kept):
    bound = pipeline(SENT + f'stage = [{{filter = "{condition}"}}, {{blend = "base"}}]')
    assert rank(bound, SHOP, ids=IDS, context=context, user="11").indices.tolist() == kept


@pytest.mark.parametrize(
    "blend, expected",
    [
        ("minmax(base)", [1, 1, NAN, 0]),
        ("minmax(base * 0)", [1, 1, NAN, 1]),
        ("zscore(base)", [0.5**0.5, 0.5**0.5, NAN, -(2**0.5)]),
        ("zscore(base * 0 + 0.1)", [0, 0, NAN, 0]),
        ("rank(base)", [1, 1, NAN, 3]),
        ("rrf(base, stars)", [1 / 61 + 1 / 64, 1 / 61 + 1 / 63, 1 / 62, 1 / 63 + 1 / 61]),
        ("where(base > 6, 2, 1) + (stars > 2)", [2, 2, 2, 2]),
    ],
)
def test_functions_look_across_the_survivors(pipeline, blend, expected):
    bound = pipeline(SENT + f'stage = [{{filter = "stars < 5"}}, {{blend = "{blend}"}}]')
    columns = {"base": [9, 9, NAN, 5, 100], "stars": [1, 2, 3, 4, 5]}
    assert_allclose(rank(bound, columns, stages=True).stages["blend"], [*expected, NAN])


def test_a_page_of_filter_model_blend_and_cap(pipeline, ranker):
    bound = pipeline("""
        sent = ["brand", "promoted"]
        [[stage]]
        filter = "clicks > -1"
        [[stage]]
        model = "ranker"
        [[stage]]
        blend = "where(promoted, 2, 1) * minmax(ranker)"
        [[stage]]
        cap = { by = "brand", most = 2 }
    """)
    rows = np.arange(400)
    brand, promoted = [f"b{n}" for n in rows % 7], rows % 5 == 0
    columns = {**dict(zip(ranker.names, ranker.x.T, strict=True)), "brand": brand}
    passed = [row for row in rows if ranker.x[row, 1] > -1]
    low, high = ranker.scores[passed].min(), ranker.scores[passed].max()
    blend = (1 + promoted) * (ranker.scores - low) / (high - low)
    best = sorted(passed, key=lambda row: -blend[row])
    over = [r for n, r in enumerate(best) if [brand[e] for e in best[:n]].count(brand[r]) >= 2]
    expected = [row for row in best if row not in over] + over
    for top_k in None, 0, 3, 20, 1000:
        ranking = rank(bound, columns | {"promoted": promoted}, top_k=top_k)
        assert ranking.indices.tolist() == expected[:top_k]
        assert_allclose(ranking.scores, blend[expected[:top_k]], atol=1e-6)
    told = rank(bound, columns | {"promoted": promoted}, top_k=3, explain=True).decisions
    dropped = dict.fromkeys(set(rows) - set(passed), "dropped:filter")
    assert told == dropped | dict.fromkeys(over, "moved:cap")


def test_a_rule_reads_a_bare_matrix_by_the_models_order(pipeline, ranker):
    bound = pipeline('stage = [{filter = "Freshness > 2"}, {model = "ranker"}]')
    assert set(rank(bound, ranker.x).indices) == set(np.flatnonzero(ranker.x[:, 2] > 2))


def test_pins_pass_every_rule_and_count_toward_caps(pipeline):
    stages = """stage = [{filter = "stars > 2"}, {blend = "base", keep = 2},
        {blend = "-base", name = "b"}, {cap = {by = "brand", most = 1}}]"""
    ranking = rank(pipeline(SENT + stages), SHOP, ids=IDS, pin=[14], exclude={13}, stages=True)
    assert ranking.indices.tolist() == [4, 5, 0]
    assert ranking.decisions == {
        4: "pinned",
        3: "excluded",
        0: "moved:cap",
        1: "dropped:filter",
        2: "dropped:filter",
    }


def test_a_cap_with_a_keep_varies_what_a_later_stage_sees(pipeline):
    cap = '{cap = {by = "brand", most = 1}, keep = 3}'
    bound = pipeline(SENT + f'stage = [{{blend = "base"}}, {cap}, {{blend = "-base", name = "b"}}]')
    assert rank(bound, SHOP).indices.tolist() == [3, 2, 0, 5, 1, 4]


def test_attributes_come_from_the_request_or_else_the_bundle(pipeline, ranker, tmp_path):
    catalogue = Catalogue(ranker)
    items = catalogue.items() | {"price": np.arange(300)}
    shop = catalogue.compile(tmp_path / "shop", items=items, attributes=["price"])
    bound = pipeline('stage = [{filter = "price < 2"}, {model = "shop"}]', shop=shop)

    def kept(columns=None, **more):
        live = catalogue.live(4) | (columns or {})
        return sorted(rank(bound, live, ids=[0, 10, 20, 7], user="u1", **more).ids)

    assert kept() == [0, 10]
    assert kept({"price": [5, 5, 1, 5]}) == [20]
    assert kept(items=catalogue.items([1, 2], [7, 0]) | {"price": [1, 9]}) == [7, 10]


@pytest.mark.parametrize("ids", [[0, 5, 9], ["0", "x", "y"]])
def test_a_session_is_matched_exactly(pipeline, ids):
    live = [Input("seen:codes", "int64", (3,), "context"), Input("views")]
    bound = pipeline('stage = [{filter = "id not in seen"}, {blend = "views"}]', live)
    seen = [*as_codes(as_ids(ids[1:2]), "ids"), ABSENT, ABSENT]
    ranking = rank(bound, {"views": [1, 2, 3]}, ids=ids, context={"seen:codes": seen})
    assert ranking.ids == [ids[2], ids[0]]


@pytest.mark.parametrize(
    "stages, words",
    [
        ('{filter = "clcks > 1"}, {model = "ranker"}', "stage 1 .*'clcks'.*did you mean 'clicks'"),
        ('{filter = "ranker > 1"}, {model = "ranker"}', "stage 1 .*not an earlier stage"),
        ('{model = "ranker"}, {filter = "clicks = 1"}', "stage 2: .*at character 8"),
        ('{model = "ranker"}, {filter = "1 + top(clicks)"}', "stage 2: at character 5"),
        ('{model = "ranker"}, {filter = "clicks in bm25"}', "expected a list or a session"),
        ('{model = "ranker"}, {cap = {by = "brand", most = 2}}', "stage 2 .*'brand'.*sent"),
        ('{model = "ranker"}, {cap = {by = "bm25", max = 2}}', "2 cap.max: .*by, most, window"),
        ('{model = "ranker"}, {cap = {by = "bm25", most = 2, window = 2}}', "limit nothing"),
        ('{cap = {by = "bm25", most = 2}}, {model = "ranker"}', "needs an order"),
        ('{model = "light"}, {cap = {by = "bm25", most = 2}}, {model = "ranker"}', "undo"),
        ('{model = "grades"}, {cap = {by = "bm25", most = 2}}', "none named"),
        ('{model = "feed"}, {filter = "query_len > 1"}', "user's profile"),
        ('{filter = "id > 1"}', "no stage gives a score"),
    ],
)
def test_a_mistake_is_named_with_its_place(pipeline, stages, words):
    with pytest.raises(ModelError, match=words):
        pipeline(f"stage = [{stages}]")


def test_a_request_that_lacks_what_a_rule_reads_is_refused(pipeline):
    bound = pipeline(SENT + 'stage = [{filter = "base < 6"}, {blend = "brand + id"}]')
    with pytest.raises(InputError, match="missing 1 of the inputs: 'brand'"):
        rank(bound, {"base": [1]}, ids=[1])
    with pytest.raises(InputError, match="row 1, input 'brand': expected a number"):
        rank(bound, SHOP, ids=IDS)
    with pytest.raises(InputError, match="pass ids"):
        rank(bound, {"base": [1], "brand": [1]})


@pytest.fixture(scope="module")
def shop(ranker, tmp_path_factory):
    """Its items have the ids 0, 10, 20 and so on. Item 30 was removed."""
    catalogue, rows, path = Catalogue(ranker), np.arange(300), tmp_path_factory.mktemp("shop")
    kept = {"seller": 2**60 + rows % 3, "promoted": rows % 2 == 0, "stock": rows}
    kept |= {"tags": np.stack([rows, rows * 10], 1), "first": rows[:, None], "brand": ["a"] * 300}
    catalogue.compile(path / "1", items=catalogue.items() | kept, attributes=list(kept))
    shortlist.update(path / "1", path / "2", remove_items=[30])
    return catalogue, shortlist.load(path / "2")


@pytest.mark.parametrize(
    "condition, fresh, kept",
    [
        (f"seller != {2**60 + 1}", None, [0, 20]),
        (f"seller in [{2**60 + 1}]", None, [10]),
        ("seller not in seen", None, [0, 10]),
        ("promoted", {"promoted": [False, True]}, [7, 20]),
        ("promoted", {"promoted": [0, 1]}, [7, 20]),
        ("promoted", {"promoted": [None, True]}, [7, 20]),
        ("stock > 0", {"stock": [0.5, NAN]}, [0, 10, 20]),
        ("stock > 0", {"stock": [True, True]}, [0, 7, 10, 20]),
        (f"seller == {2**60 + 1}", {"seller": [2**60 + 1, 2**60]}, [0, 10]),
        ("promoted", {}, [0, 20]),
        ("10 in tags", None, [10]),
        ("'10' in tags", None, [10]),
        ("2 in first", None, [20]),
    ],
)
def test_attributes_stay_exact_beside_unknown_ids_and_sent_profiles(
    pipeline, shop, condition, fresh, kept
):
    catalogue, model = shop
    live = [Input("seen:codes", "int64", (1,), "context")]
    bound = pipeline(f'stage = [{{filter = "{condition}"}}, {{model = "shop"}}]', live, shop=model)
    more = {"context": {"seen:codes": [2**60 + 2]}} if "seen" in condition else {}
    if fresh is not None:
        more["items"] = catalogue.items([1, 2], [0, 7]) | fresh
    assert sorted(rank(bound, catalogue.live(4), ids=[0, 10, 20, 7], user="u1", **more).ids) == kept


@pytest.mark.parametrize(
    "condition, words",
    [
        ("'a' in brand", "'brand': expected a list after `in`"),
        ("1 in stock", "'stock': expected a list after `in`"),
        ("tags + stock > 1", "'tags': a rule needs one value per candidate"),
    ],
)
def test_a_column_does_not_pass_for_a_list_nor_a_list_for_a_number(
    pipeline, shop, condition, words
):
    catalogue, model = shop
    bound = pipeline(f'stage = [{{filter = "{condition}"}}, {{model = "shop"}}]', shop=model)
    with pytest.raises(InputError, match=words):
        rank(bound, catalogue.live(3), ids=[0, 10, 20], user="u1")


def test_a_removed_item_takes_no_place_in_an_earlier_stage(pipeline, shop):
    catalogue, model = shop
    stages = 'stage = [{blend = "base", keep = 2}, {model = "shop"}]'
    bound = pipeline(SENT + stages, shop=model)

    def decisions(base, **more):
        columns = catalogue.live(4) | {"base": base}
        return rank(bound, columns, ids=[0, 10, 20, 30], user="u1", stages=True, **more).decisions

    assert decisions([4, 3, 2, 1]) == decisions([3, 2, 1, 4]) == {2: "cut:blend", 3: "removed"}
    assert decisions([3, 2, 1, 4], items=catalogue.items([3], [30])).keys() == {1, 2}
