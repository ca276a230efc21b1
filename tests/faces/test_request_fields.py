"""all_items, exclude, pin, explain and request_id mean the same on every face."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import shortlist
from testkit.faces import http
from testkit.profiles import Catalogue

CONTEXT = {"bm25": 0.5, "title_match": -1.0}


def infer(server, model, tensors, **rest):
    inputs = [
        {"name": name, "shape": np.shape(data), "datatype": kind, "data": data}
        for name, (kind, data) in tensors.items()
    ]
    return http(server.http_address, f"/v2/models/{model}/infer", {"inputs": inputs, **rest}).json


def outputs(reply):
    return {o["name"]: np.reshape(o["data"], o["shape"]) for o in reply["outputs"]}


@pytest.fixture(scope="module")
def client(server):
    with shortlist.Client(server.address) as client:
        yield client


def test_all_items_are_ranked_without_the_excluded_and_after_the_pinned(server, client, ranker):
    x = ranker.x[:300].copy()
    for name, value in (CONTEXT | Catalogue(ranker).profile(["query_len"], 3)).items():
        x[:, ranker.names.index(name)] = value
    scores = ranker.model.predict(x)
    best = np.argsort(-scores, kind="stable")
    rows = [best[-1], *best[1:4]]
    exclude, pin = [10 * int(best[0])], [10 * int(best[-1])]
    asked = {"all_items": True, "top_k": 4, "user": "u3"}

    native = client.rank("feed", context=CONTEXT, exclude=exclude, pin=pin, **asked)
    body = {"model": "feed", "context": CONTEXT, "exclude": exclude, "pin": pin, **asked}
    plain = http(server.http_address, "/v1/rank", body).json
    tensors = {f"context.{name}": ("FP32", [value]) for name, value in CONTEXT.items()}
    tensors |= {"exclude": ("INT64", exclude), "pin": ("INT64", pin)}
    inferred = outputs(infer(server, "feed", tensors, parameters=asked))
    for ids, found in [
        (native.ids, native.scores),
        (plain["ids"], plain["scores"]),
        (inferred["ids"], inferred["score"]),
    ]:
        assert_allclose(found, scores[rows], atol=1e-6)
        assert_allclose(scores[np.array(ids) // 10], scores[rows], atol=1e-6)
        assert ids[0] == pin[0] and exclude[0] not in ids
    assert http(server.http_address, "/v1/score", body).status == 400


def test_contributions_are_catboosts(server, client, ranker):
    import catboost

    x = ranker.x[:50]
    shap = ranker.model.get_feature_importance(catboost.Pool(x), type="ShapValues", thread_count=1)
    expected = shap[np.argsort(-ranker.scores[:50], kind="stable")[:3]]
    asked = {"top_k": 3, "explain": True}
    plain = http(server.http_address, "/v1/rank", {"model": "ranker", "rows": x.tolist(), **asked})
    inferred = infer(server, "ranker", {"input": ("FP32", x.tolist())}, parameters=asked)
    assert_allclose(client.rank("ranker", x, **asked).contributions, expected, atol=1e-5)
    assert_allclose(plain.json["contributions"], expected, atol=1e-5)
    assert_allclose(outputs(inferred)["contributions"], expected, atol=1e-5)


def test_every_reply_has_a_request_id_which_is_the_callers_if_it_gave_one(server, client, ranker):
    x = ranker.x[:2]
    body, tensors = {"model": "ranker", "rows": x.tolist()}, {"input": ("FP32", x.tolist())}

    def ids(**given):
        return [
            client.rank("ranker", x, **given).request_id,
            http(server.http_address, "/v1/score", body | given).json["request_id"],
            http(server.http_address, "/v1/rank", body | given).json["request_id"],
            infer(server, "ranker", tensors, parameters=given)["id"],
        ]

    assert len(set(ids() + ids()) - {""}) == 8
    assert ids(request_id="r-17") == ["r-17"] * 4
    assert infer(server, "ranker", tensors, id="é" * 200)["id"] == "é" * 200
    assert http(server.http_address, "/v1/rank", body | {"request_id": "a\nb"}).status == 400


def test_a_long_json_matrix_scores_as_a_short_one_does(server, ranker):
    x = np.tile(ranker.x, (5, 1)).astype(float)
    x[::7, 1] = np.nan
    rows = [
        [None if at % 2 and np.isnan(v) else v for v in row] for at, row in enumerate(x.tolist())
    ]
    columns = dict(zip(ranker.names[::-1], x.T[::-1].tolist(), strict=True))
    for table in rows, columns:
        reply = http(server.http_address, "/v1/score", {"model": "ranker", "rows": table})
        assert_allclose(reply.json["scores"], ranker.model.predict(x), atol=1e-6)
    inferred = outputs(infer(server, "ranker", {"input": ("FP32", rows)}))
    assert_allclose(inferred["score"], ranker.model.predict(x), atol=1e-6)
    flat = http(server.http_address, "/v1/score", {"model": "ranker", "rows": x[:, 0].tolist()})
    assert flat.status == 400 and "every row as a list" in flat.json["error"]
