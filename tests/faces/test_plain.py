import gzip
import json
import shutil
import subprocess
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose

from testkit.faces import http
from testkit.profiles import Catalogue


@pytest.fixture
def call(server):
    return lambda *arguments, **options: http(server.http_address, *arguments, **options)


@pytest.fixture
def body(ranker):
    return {"model": "ranker", "rows": ranker.x[:8].tolist()}


def test_rows_as_lists_objects_or_columns_score_alike(call, ranker):
    rows = ranker.x[:8].tolist()
    objects = [dict(zip(ranker.names[::-1], row[::-1], strict=True)) for row in rows]
    columns = dict(zip(ranker.names, ranker.x[:8].T.tolist(), strict=True))
    for form in rows, objects, columns:
        reply = call("/v1/score", {"model": "ranker", "rows": form}).json
        assert_allclose(reply["scores"], ranker.scores[:8], atol=1e-6)
        assert reply["versions"] == {"ranker": "2"}


@pytest.mark.parametrize("missing", [None, float("nan")])
def test_null_and_nan_are_missing_values(call, ranker, missing):
    reply = call("/v1/score", {"model": "ranker", "rows": [[missing, 1, 2, 3, 4, 5]]}).json
    assert_allclose(reply["scores"], ranker.model.predict([[np.nan, 1, 2, 3, 4, 5]]), atol=1e-6)


def test_rank_returns_the_best_with_their_ids(call, ranker, body):
    ids = [2**63 + row for row in range(8)]
    reply = call("/v1/rank", {**body, "ids": ids, "top_k": 3}).json
    best = np.argsort(-ranker.scores[:8])[:3].tolist()
    assert (reply["indices"], reply["ids"]) == (best, [ids[row] for row in best])
    assert_allclose(reply["scores"], ranker.scores[best], atol=1e-6)


@pytest.mark.parametrize("version", [1, "1", "previous"])
def test_a_version_or_label_can_be_named(call, ranker, repository, body, version):
    reply = call("/v1/score", {**body, "version": version}).json
    assert_allclose(reply["scores"], repository.old.predict(ranker.x[:8]), atol=1e-6)


def test_an_unknown_id_comes_last_without_a_score(call, ranker):
    catalogue = Catalogue(ranker)
    rows = {name: column.tolist() for name, column in catalogue.live(2).items()}
    body = {"model": "feed", "rows": rows, "ids": [7, 10], "user": "u3"}
    reply = call("/v1/rank", body).json
    assert (reply["ids"], reply["unscored"], reply["scores"][1]) == ([10, 7], [0], None)
    catalogue.check(reply["scores"][0], [0, 1], 3, 1)
    assert call("/v1/score", body).status == 400


def test_several_outputs_rank_by_the_named_one(call, ranker, repository, body):
    expected = repository.grades.predict_proba(ranker.x[:8])
    reply = call("/v1/rank", {**body, "model": "grades", "output": "2"}).json
    assert_allclose(reply["scores"], expected[np.argsort(-expected[:, 2], stable=True)], atol=1e-6)


def test_models_are_listed_and_described(call, ranker):
    listed = {(v["model"], v["version"]): v for v in call("/v1/models").json["versions"]}
    assert listed["ranker", "2"]["state"] == "serving"
    assert [spec["name"] for spec in call("/v1/models/ranker").json["inputs"]] == ranker.names


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_curl_needs_no_header(server, ranker, body):
    url = f"http://{server.http_address}/v1/score"
    output = subprocess.check_output(["curl", "-s", "--noproxy", "*", url, "-d", json.dumps(body)])
    assert_allclose(json.loads(output)["scores"], ranker.scores[:8], atol=1e-6)


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://example.com"},
        {"Origin": "null"},
        {"Origin": "http://localhost:3000"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "example.com:8000"},
        {"Host": "localhost.example.com"},
        {"Host": "127.0.0.1.example.com"},
    ],
)
def test_a_web_page_is_refused(call, body, headers):
    for reply in (
        call("/v1/rank", body, headers),
        call("/v1/events", {"events": []}, headers),
        call("/metrics", None, headers),
        call("/v1/rank", None, headers, method="OPTIONS"),
    ):
        assert reply.status == 403
        assert "Access-Control-Allow-Origin" not in reply.headers


@pytest.mark.parametrize("host", ["localhost:1", "[::1]:8000", "Ranking.Test:8000"])
def test_the_address_bar_and_allowed_names_pass(call, host):
    assert call("/metrics", None, {"Host": host, "Sec-Fetch-Site": "none"}).status == 200


@pytest.mark.parametrize("encoding, pack", [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_the_size_limit_holds_after_decompression(call, body, encoding, pack):
    text, headers = json.dumps(body).encode(), {"Content-Encoding": encoding}
    assert call("/v1/rank", pack(text.ljust(1 << 20)), headers).status == 200
    reply = call("/v1/rank", pack(text.ljust((1 << 20) + 1)), headers)
    assert (reply.status, "1048576 bytes" in reply.json["error"]) == (413, True)


def test_the_size_limit_holds_without_a_length(call, body):
    text = json.dumps(body).encode()
    assert call("/v1/rank", iter([text, b" " * 500_000])).status == 200
    assert call("/v1/rank", iter([text, *[b" " * 500_000] * 3])).status == 413


@pytest.mark.parametrize(
    "path, body, status, words",
    [
        ("/v1/rank", {"model": "feed", "ids": [1] * 5001}, 413, "at most 5000 candidates"),
        ("/v1/rank", b'{"rows":' + b"[" * 300 + b"]" * 300 + b"}", 400, "nested too deep"),
        ("/v1/rank", {"model": "ranker", "topk": 3}, 400, "found 'topk'"),
        ("/v1/rank", {"model": "ranker", "rows": [[1] * 6], "timeout_ms": 0}, 504, "deadline"),
        ("/v1/rank", {"model": "nobody", "rows": [[1]]}, 404, "'ranker'"),
        ("/v1/rank", None, 405, "POST"),
        ("/rank", None, 404, "/v1/rank"),
    ],
)
def test_refusals_name_their_cause(call, path, body, status, words):
    reply = call(path, body)
    assert reply.status == status
    assert words in reply.json["error"]
