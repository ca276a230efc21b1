"""Ranking a whole table, against ranking all of its ids."""

import time
from dataclasses import replace

import numpy as np
import onnx
import pytest

import shortlist
from shortlist.errors import ExpiredError, InputError
from shortlist.inputs.request import as_request
from shortlist.runtime.profiles import retrieval

CONTEXT = {"bm25": 0.5, "title_match": -1.0}
IDS = [f"v{n}" for n in range(3000)]


@pytest.fixture(scope="module")
def model(catalogue, tmp_path_factory):
    """Each profile comes ten times, so there are ties everywhere."""
    items = catalogue.items(np.arange(3000) % 300, IDS)
    return catalogue.compile(tmp_path_factory.mktemp("all"), items=items)


@pytest.mark.parametrize("top_k", [0, 1, 25, 700, 5000, None])
@pytest.mark.parametrize("rules", [{}, {"exclude": IDS[::3], "pin": ["v2999", "v1"]}])
def test_it_equals_ranking_every_id(model, monkeypatch, top_k, rules):
    monkeypatch.setattr(retrieval, "LARGEST_BLOCK", 512)
    call = {"user": "u3", "context": CONTEXT, "top_k": top_k, **rules}
    found, expected = model.rank(all_items=True, **call), model.rank(ids=IDS, **call)
    assert (found.ids, found.scores.tolist()) == (expected.ids, expected.scores.tolist())


def test_profiles_in_the_request_take_part(model, catalogue):
    call = {"user": "u3", "context": CONTEXT, "top_k": 30}
    best, worst = np.array(model.rank(ids=IDS[:300], **{**call, "top_k": None}).indices)[[0, -1]]
    call["items"] = catalogue.items([best, worst], ["new", IDS[best]])
    found = model.rank(all_items=True, **call)
    assert found.ids == model.rank(ids=["new", *IDS], **call).ids
    assert "new" in found.ids and IDS[best] not in found.ids


def test_nan_comes_last_across_blocks():
    values = np.random.default_rng(0).normal(size=400)
    values[:300] = np.nan
    for top_k in (10, 120):
        best = retrieval._RunningBest(top_k)
        for part in np.split(np.arange(400), 8):
            found, at = best.contenders(values[part])
            best.add(found, part[at])
        assert best.entries().tolist() == np.argsort(-values, kind="stable")[:top_k].tolist()


def test_refusals(model, ranker):
    with pytest.raises(InputError, match=r"all_items takes only.*'bm25'"):
        model.rank(all_items=True, user="u3")
    with pytest.raises(InputError, match="needs a table of items"):
        shortlist.load(ranker.path).rank(all_items=True)
    request = as_request(all_items=True, user="u3", context=CONTEXT)
    with pytest.raises(ExpiredError):
        model.retrieve(replace(request, deadline=time.monotonic() - 1), 5, None)


TOWERS = """
<ir_version: 8, opset_import: ["" : 17]>
towers (float[n, 9] content, float[n, 9] taste) => (float[n, 1] score) <int64[1] axes = {1}> {
    item = Sin(content)
    both = %s(item, taste)
    each = %s(both)
    total = ReduceSum(each, axes)
    score = Sigmoid(total)
}
"""


@pytest.mark.parametrize(
    ("operators", "sketched"),
    [(("Mul", "Neg"), True), (("Mul", "Relu"), False), (("Max", "Neg"), False)],
)
def test_only_a_linear_score_is_screened_and_it_stays_exact(tmp_path, operators, sketched):
    rng, ids = np.random.default_rng(0), np.arange(12_345)
    content = rng.normal(size=(len(ids), 9)).astype(np.float32)
    content[5], content[6], content[7:200] = np.nan, 0, content[7] + 1e-4 * content[7:200]
    users = {"user_id": [0, 1, 2], "taste": [[0.0] * 9, -np.sin(content[7]) / 2, content[300] / 4]}
    source = onnx.parser.parse_model(TOWERS % operators)
    shortlist.compile(source, tmp_path, items={"item_id": ids, "content": content}, users=users)
    best = shortlist.load(tmp_path).rank(ids=ids, user=2, top_k=9).ids
    changed = {"item_id": [best[0], 12_344], "content": content[[6, best[0]]]}
    model = shortlist.load(
        shortlist.update(tmp_path, tmp_path, items=changed, remove_items=best[1:3])
    )
    assert bool(model.tables["item"].layout.sketch.rows) == sketched
    for user in range(3):
        call = {"user": user, "top_k": 60, "exclude": best[3:5]}
        found, expected = model.rank(all_items=True, **call), model.rank(ids=ids, **call)
        assert (found.ids, found.scores.tolist()) == (expected.ids, expected.scores.tolist())
