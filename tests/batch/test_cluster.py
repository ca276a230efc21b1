import importlib.util
import os
import signal
from functools import partial

import numpy as np
import pandas as pd
import psutil
import pytest

import shortlist
from shortlist.batch.cluster import ray_mapper
from shortlist.batch.job import Job, Scoring
from shortlist.batch.scoring import Output, write_scores
from shortlist.errors import InputError
from shortlist.files import open_table

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs Ray")


@pytest.fixture(scope="module")
def mapper():
    with ray_mapper("local") as mapper:
        yield mapper


@pytest.fixture
def rows(ranker):
    return pd.DataFrame(ranker.x, columns=ranker.names).assign(item_id=range(400))


def score(mapper, ranker, source, target):
    job = Job(shortlist.load(ranker.path), open_table(source), Scoring())
    write_scores(job, Output(target), job.scores_on(mapper, partial(shortlist.load, ranker.path)))


def test_every_row_appears_once_when_a_worker_is_killed(tmp_path, mapper, ranker, rows):
    rows.to_parquet(tmp_path / "in.parquet", row_group_size=50)
    marker = tmp_path / "killed"

    def with_a_crash(step, parts):
        def crashing(numbered):
            number, part = numbered
            result = step(part)
            if number == 4 and not marker.exists():
                marker.write_text(str(os.getpid()))
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        return mapper(crashing, enumerate(parts))

    score(with_a_crash, ranker, tmp_path / "in.parquet", tmp_path / "out.parquet")
    found = pd.read_parquet(tmp_path / "out.parquet")
    assert int(marker.read_text()) != os.getpid()
    assert found.item_id.tolist() == list(range(400))
    np.testing.assert_allclose(found.score, ranker.scores, atol=1e-6)


def test_a_refusal_comes_back_from_a_worker(tmp_path, mapper, ranker, rows):
    rows.assign(bm25=["1"] * 399 + ["x"]).to_csv(tmp_path / "in.csv", index=False)
    with pytest.raises(InputError, match=r"row 400 \(line 401\), column 'bm25'"):
        score(mapper, ranker, tmp_path / "in.csv", tmp_path / "out.csv")
    assert not (tmp_path / "out.csv").exists()


def test_id_tables_are_built_on_the_cluster(tmp_path, mapper, ranker, rows):
    shortlist.compile(ranker.path, tmp_path / "1", items=rows, mapper=mapper)
    found = shortlist.load(tmp_path / "1").score(ids=rows.item_id)
    np.testing.assert_allclose(found, ranker.scores, atol=1e-6)


def test_a_local_cluster_keeps_to_loopback_without_the_dashboard(mapper):
    children = [child for child in psutil.Process().children() if child.status() != "zombie"]
    (raylet,) = (child for child in children if child.name() == "raylet")
    assert {c.laddr.ip for c in raylet.net_connections()} <= {
        "127.0.0.1",
        "::ffff:127.0.0.1",
        "::1",
    }
    assert not any("dashboard.py" in word for child in children for word in child.cmdline())
