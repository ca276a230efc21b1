import numpy as np
import pandas as pd
import pytest

import shortlist
from shortlist.errors import InputError
from shortlist.files import Options
from shortlist.loadtest import replay
from shortlist.loadtest.replay import Replay
from testkit.profiles import Catalogue


@pytest.fixture(scope="module")
def model(ranker):
    return shortlist.load(ranker.path)


def requests_of(path, model, group=None, candidates=4):
    return Replay(path, Options(), group).requests(model.schema, candidates)


def test_scattered_rows_of_a_group_make_one_request(ranker, model, tmp_path):
    rows = pd.DataFrame(ranker.x[:6], columns=ranker.names).assign(Query=list("babcab"))
    rows.iloc[:, ::-1].to_csv(tmp_path / "log.csv", index=False, sep=";")
    requests, whole = requests_of(tmp_path / "log.csv", model, "query")
    assert whole
    for request, expected in zip(requests, ([0, 2, 5], [1, 4], [3]), strict=True):
        np.testing.assert_allclose(
            model.evaluate(request).values, ranker.scores[expected], atol=1e-6
        )


def test_a_letor_file_is_grouped_by_its_qid(ranker, model, tmp_path):
    lines = [
        f"0 qid:{row // 3} " + " ".join(f"{at}:{value}" for at, value in enumerate(x, 1))
        for row, x in enumerate(ranker.x[:5])
    ]
    (tmp_path / "log.txt").write_text("\n".join(lines))
    requests, _ = requests_of(tmp_path / "log.txt", model)
    assert [request.rows for request in requests] == [3, 2]
    np.testing.assert_allclose(model.evaluate(requests[1]).values, ranker.scores[3:5], atol=1e-6)


def test_a_long_file_without_groups_is_cut_and_capped(ranker, model, tmp_path, monkeypatch):
    pd.DataFrame(ranker.x[:10], columns=ranker.names).to_parquet(tmp_path / "log.parquet")
    assert [r.rows for r in requests_of(tmp_path / "log.parquet", model)[0]] == [4, 4, 2]
    monkeypatch.setattr(replay, "MAX_REQUESTS", 2)
    requests, whole = requests_of(tmp_path / "log.parquet", model)
    assert len(requests) == 2 and not whole


def test_ids_and_context_are_sent_as_a_caller_would(ranker, tmp_path):
    feed = Catalogue(ranker).compile(tmp_path / "feed", context=["title_match"])
    path = tmp_path / "log.csv"
    path.write_text("user_id,item_id,bm25,title_match\nu1,10,0.5,2\nu2,20,0.1,3\nu1,30,0.2,2\n")
    first, second = requests_of(path, feed)[0]
    assert (first.user, list(map(int, first.ids.tolist())), second.user) == ("u1", [10, 30], "u2")
    assert (first.candidates.names, first.context.names) == (("bm25",), ("title_match",))
    assert feed.evaluate(second).values == feed.score(
        {"bm25": [0.1]}, ids=[20], user="u2", context={"title_match": 3}
    )
    path.write_text("user_id,item_id,bm25,title_match\nu1,10,0.5,2\nu2,,0.1,3\n")
    with pytest.raises(InputError, match=r"log.csv, row 2.*item_id"):
        requests_of(path, feed)


def test_a_missing_column_is_named(ranker, model, tmp_path):
    pd.DataFrame(ranker.x[:3, 1:], columns=ranker.names[1:]).to_parquet(tmp_path / "log.parquet")
    with pytest.raises(InputError, match="missing 1 of the inputs: 'bm25'"):
        requests_of(tmp_path / "log.parquet", model)
