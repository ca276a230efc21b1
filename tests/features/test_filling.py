import asyncio
import gc
import time
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from onnx import parser, save

import shortlist
from shortlist.errors import ModelError
from shortlist.features.declarations import declare
from shortlist.features.events.frames import event_frame
from shortlist.features.item_attributes import as_catalog
from shortlist.features.serving.filling import Filler
from shortlist.features.serving.live import LiveFeatures
from shortlist.features.state.keys import ABSENT, code_of
from shortlist.inputs.request import as_request
from shortlist.schema import Input, Key, Schema
from tests.features.support import event, open_at

FEATURES = """
session.liked = {action = "like", length = 3}
session.liked_prices = {action = "like", length = 3, attribute = "price"}
counter.item_clicks_1h = {action = "click", by = "item", window = "1h"}
rate.ratio = {numerator = "item_clicks_1h", denominator = "item_clicks_1h"}
"""
NETWORK = """
<ir_version: 8, opset_import: ["": 17]>
feed (int64[N, 3] liked, float[N, 3] liked_prices, float[N] item_clicks_1h, float[N] price)
=> (float[N] score) <float[4] table = {0, 10, 200, 3000}, int64[1] axes = {1}> {
    looked = Gather(table, liked)
    both = Add(looked, liked_prices)
    history = ReduceSum<keepdims = 0>(both, axes)
    own = Mul(item_clicks_1h, price)
    score = Add(history, own)
}
"""


def check(*inputs, toml=FEATURES, **keys):
    return Filler(declare(toml), Schema(inputs, **keys), as_catalog(None))


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        (Input("liked", "int64", (5,)), r"expected shape \[5\], found shape \[3\]"),
        (Input("liked", "int64", (3,), span=(1, 9)), "expected a pad from 1 to 9"),
        (Input("liked"), "expected one number"),
        (Input("item_clicks_1h", shape=(2,)), "found one number"),
        (Input("item_clicks_1h", "category"), "expected category"),
        (Input("item_clicks_1h", scope="context"), "differs by item"),
        (Input("item_clicks_1h", scope="item"), "table of items"),
        (Input("ratio", "int64"), "expected int64, found fractions"),
        (Input("liked_prices", shape=(3,)), "--attributes"),
        (Input("item_click_1h"), "'item_click_1h' is not a live feature, but 'item_clicks_1h' is"),
    ],
)
def test_a_mismatch_is_caught_at_load(spec, reason):
    with pytest.raises(ModelError, match=reason):
        check(spec)


def test_text_ids_cannot_be_a_tensor():
    with pytest.raises(ModelError, match="text"):
        check(Input("liked", "int64", (3,)), item_key=Key("item_id", "string"))


def test_inputs_that_callers_send_are_left_to_them():
    request = as_request(ids=[1])
    assert check(Input("bm25")).gaps(request) is None
    sent = check(Input("item_clicks_1d"), toml='sent = ["item_clicks_1d"]' + FEATURES)
    assert sent.gaps(request) is None
    gaps = check(Input("Item Clicks 1h"), Input("item_clicks_1d"), Input("liked", shape=(-1,))).gaps
    assert gaps(request).inputs.keys() == {"item_clicks_1h", "liked"}
    assert gaps(as_request({"item_clicks_1h": [1]})).inputs.keys() == {"liked"}


def test_a_network_gets_sessions_attributes_and_counters(tmp_path):
    save(parser.parse_model(NETWORK), tmp_path / "feed.onnx")
    bundle = shortlist.compile(
        tmp_path / "feed.onnx",
        tmp_path / "feed",
        items={"item_id": [1, 2, 3, 4], "price": [0.5, 0.25, 0.125, 2.0]},
        context=["liked", "liked_prices"],
        attributes=["price"],
    )
    # The embedding table lacks item 4, and the bundle lacks the item "new".
    steps = [("like", 3), ("like", 2), ("like", 4), ("like", "new"), ("click", 1), ("click", 1)]
    events = [
        {"id": at, "time": time.time(), "user": 5, "item": item, "action": action}
        for at, (action, item) in enumerate(steps)
    ]

    async def run():
        live = LiveFeatures(open_at(tmp_path / "state", FEATURES))
        model, scores = shortlist.load(bundle), []
        await live.record(lambda: event_frame(events), large=True)
        for user, expected in (5, ("session_item_unknown",)), (6, ()):
            request, flags = await live.fill(as_request(ids=[1, 2], user=user), model)
            assert flags == expected
            scores.append(model.evaluate(request).values)
        retired = weakref.ref(live.filler(model))
        del model
        gc.collect()
        assert retired() is None
        await live.close()
        return scores

    np.testing.assert_allclose(asyncio.run(run()), [[203.25, 202.25], [1, 0]])


def fill(tmp_path, toml, inputs, events, **arguments):
    async def run():
        live = LiveFeatures(open_at(tmp_path, toml))
        await live.record(lambda: event_frame(events), large=False)
        scorer = SimpleNamespace(schema=Schema(tuple(inputs)), attribute_names=())
        request, flags = await live.fill(as_request(user=1, **arguments), scorer)
        await live.close()
        frames = request.candidates, request.context
        found = {n: f.column(at).tolist() for f in frames for at, n in enumerate(f.names or ())}
        return found, flags

    return asyncio.run(run())


COUNTED = """
session.liked = {action = "like", length = 3}
counter.by_item = {action = "like", by = "item", window = "1h"}
counter.by_user = {action = "like", by = "user", window = "1h"}
"""


def test_rules_get_exact_codes_and_a_model_a_flag_for_each_stand_in(tmp_path):
    events = [event(0, 2, "like", item=0), event(1, 1, "like", item="a")]
    found, flags = fill(tmp_path, COUNTED, declare(COUNTED).rule_inputs(), events, ids=["a", "b"])
    codes = [[code_of("a"), 0, ABSENT]]
    assert (found, flags) == ({"by_item": [1, 0], "by_user": [2], "liked:codes": codes}, ())
    inputs = Input("liked", "int64", (3,)), Input("by_user", "int64", span=(0, 1))
    found, flags = fill(tmp_path, COUNTED, inputs, [], ids=[1])
    assert found == {"liked": [[0, 0, 0]], "by_user": [1]}
    assert flags == ("counter_clipped", "session_item_unknown")


def test_before_retrieval_only_what_candidates_share_is_filled(tmp_path):
    inputs = Input("by_item"), Input("by_user")
    found = fill(tmp_path, COUNTED, inputs, [event(0, action="like")], all_items=True)
    assert found == ({"by_user": [1]}, ())
