import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

import shortlist
from testkit.faces import declare, http, place
from testkit.servers import serve
from testkit.texts import passages

QUERY, TEXTS = "what does a class define", passages(9, words=(3, 30))


@pytest.fixture(scope="module")
def server(tiny, ranker, tmp_path_factory):
    repository = tmp_path_factory.mktemp("repository")
    shutil.copytree(tiny.bundle, repository / "tiny" / "1")
    shutil.copy(ranker.path, place(repository, "ranker"))
    declare(repository, "cascade", 'stage = [{model = "ranker", keep = 3}, {model = "tiny"}]')
    table = {"item_id": [1], "text": ["a"], "lang": ["en"]}
    shortlist.compile(tiny.folder, repository / "stored" / "1", items=table, attributes=["lang"])
    declare(repository, "english", """stage = [{filter = "lang == 'en'"}, {model = "stored"}]""")
    with serve(repository) as running:
        yield running


@pytest.fixture(scope="module")
def expected(tiny, reference):
    return reference(tiny.folder, QUERY, TEXTS)


def test_a_cascade_reads_only_the_survivors_texts(server, ranker, expected):
    survivors = np.argsort(-ranker.scores[:9])[:3]
    texts = [TEXTS[row] if row in survivors else None for row in range(9)]
    columns = dict(zip(ranker.names, ranker.x[:9].T, strict=True)) | {"text": texts}
    with shortlist.Client(server.address) as client:
        ranking = client.rank("cascade", columns, context={"query": QUERY}, top_k=3)
    assert ranking.indices.tolist() == sorted(survivors, key=lambda row: -expected[row])
    assert_allclose(ranking.scores, expected[ranking.indices], atol=1e-4)


def test_coheres_clients(server, expected):
    cohere = pytest.importorskip("cohere")
    where = {"api_key": "none", "base_url": f"http://{server.http_address}"}
    ask = {"model": "tiny", "query": QUERY, "top_n": 4}
    objects = [{"text": text, "url": str(row)} for row, text in enumerate(TEXTS)]
    first = cohere.Client(**where).rerank(documents=objects, return_documents=True, **ask)
    second = cohere.ClientV2(**where).rerank(documents=TEXTS, max_tokens_per_doc=4096, **ask)
    for reply in first, second:
        assert [result.index for result in reply.results] == np.argsort(-expected)[:4].tolist()
        found = [result.relevance_score for result in reply.results]
        assert_allclose(found, np.sort(expected)[::-1][:4], atol=1e-4)
    assert first.results[0].document.text == TEXTS[expected.argmax()]


def test_an_objects_fields_feed_the_earlier_stages(server, ranker):
    rows = ranker.x[:9].tolist()
    documents = [
        {"text": text, **dict(zip(ranker.names, row, strict=True))}
        for text, row in zip(TEXTS, rows, strict=True)
    ]
    body = {"model": "cascade", "query": QUERY, "documents": documents}
    results = http(server.http_address, "/v1/rerank", body).json["results"]
    assert {result["index"] for result in results} == set(np.argsort(-ranker.scores[:9])[:3])


def test_an_objects_fields_stand_in_for_item_attributes(server):
    documents = [{"text": "ein", "lang": "de"}, {"text": "one", "lang": "en"}]
    body = {"model": "english", "query": QUERY, "documents": documents}
    results = http(server.http_address, "/v1/rerank", body).json["results"]
    assert [result["index"] for result in results] == [1]


@pytest.mark.parametrize(
    "change, words",
    [
        ({"model": "ranker"}, "does not give one score for a query and a text"),
        ({"query": None}, "expected query"),
        ({"documents": ["a", {"title": "b"}]}, "row 1"),
        ({"max_chunks_per_doc": 5}, "max_chunks_per_doc"),
        ({"max_tokens_per_doc": 5}, "max_tokens_per_doc of at least 33"),
    ],
)
def test_a_bad_call_names_its_fault(server, change, words):
    body = {"model": "tiny", "query": QUERY, "documents": TEXTS} | change
    reply = http(server.http_address, "/v1/rerank", body)
    assert reply.status == 400 and words in reply.json["error"]


def test_no_documents_give_no_results(server):
    body = {"model": "tiny", "query": QUERY, "documents": []}
    assert http(server.http_address, "/v1/rerank", body).json["results"] == []
