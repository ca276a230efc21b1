"""Both recipes on two Ray Train workers, one of which is killed."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

pytest.importorskip("ray")
pytest.importorskip("torch")
pytest.importorskip("matplotlib")

import shortlist
from models.feed import checkpoint
from models.feed.dataset import read_dataset
from models.feed.generate import generate as generate_log
from models.feed.params import HERE, read_params
from models.feed.prepare import prepare
from models.feed.train import train
from models.search.generate import generate
from models.search.judgements import Judgements
from models.search.parallel import shards
from testkit.servers import wait_for

# LightGBM and PyTorch listen on every interface, so they get a network that has only loopback.
ISOLATED = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def run_and_kill_a_worker(script, *flags, storage):
    """The kill comes once there is a checkpoint. Gives what the script printed."""
    if (
        sys.platform != "linux"
        or subprocess.run([*ISOLATED, "true"], capture_output=True).returncode
    ):
        pytest.skip("network namespaces cannot be made here")
    command = [*ISOLATED, sys.executable, script, *flags, "--workers", 2, "--storage", storage]
    with psutil.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as training:
        try:
            wait_for(
                lambda: any(storage.glob("*/run/checkpoint_*/*")) or training.poll() is not None
            )
            children = training.children(recursive=True)
            next(p for p in children if "ray::RayTrainWorker" in " ".join(p.cmdline())).kill()
            printed = training.communicate(timeout=200)[0]
        finally:
            for process in training.children(recursive=True) if training.poll() is None else ():
                process.kill()
    assert training.returncode == 0
    return printed


def test_the_feed_ranker_ends_as_on_one_process(tmp_path):
    generate_log(tmp_path / "raw", users=300, rows=12_000)
    text = re.sub(r'(bits|") = \d+', r"\1 = 12", (HERE / "params.toml").read_text())
    (tmp_path / "params.toml").write_text(text)
    params = read_params(tmp_path / "params.toml")
    prepare(tmp_path / "raw", tmp_path / "rows", params)
    rows = read_dataset(tmp_path / "rows")
    flags = "--rows", rows.folder, "--params", tmp_path / "params.toml", "--out", tmp_path / "two"
    printed = run_and_kill_a_worker(HERE / "train.py", *flags, storage=tmp_path / "storage")
    days = re.findall(r"^ranker (\S+): log loss", printed, re.M)
    assert len(days) == len(set(days)) == len(np.unique(rows.rows["day"])) - params.held_out_days

    train(rows, tmp_path / "one", params)
    one, two = (checkpoint.load(tmp_path / run, rows).learners["ranker"] for run in ("one", "two"))
    for name, counted in one.network.named_buffers():
        np.testing.assert_array_equal(two.network.get_buffer(name), counted)
    last = rows.take(slice(-500, None))
    np.testing.assert_allclose(two.predict(last), one.predict(last), atol=0.02)


def test_the_search_ranker_has_all_its_trees_and_learns(tmp_path):
    script, data = HERE.parent / "search" / "train.py", generate(tmp_path / "judged.parquet")
    flags = "--data", data, "--iterations", 120, "--out", tmp_path / "ranker"
    run_and_kill_a_worker(script, *flags, storage=tmp_path / "storage")
    report = Path(tmp_path, "ranker@report")
    found = json.loads((report / "metrics.json").read_text())
    assert found["ndcg@10"] > found["random_ndcg@10"] + 0.2
    assert (report / "tradeoff.csv").read_text().splitlines()[-1].startswith("120,")
    shared = shortlist.load(tmp_path / "ranker").schema.scoped("context")
    assert [spec.name for spec in shared] == ["query_words", "query_newsiness"]


def test_no_query_is_split_between_workers():
    queries = np.repeat([0, 3, 4, 7, 9], [3, 1, 5, 2, 2])
    parts = shards(Judgements(("x",), np.zeros((13, 1)), np.arange(13), queries), 3)
    assert sorted(np.concatenate([part.grades for part in parts])) == list(range(13))
    assert sum(len(set(part.queries)) for part in parts) == 5
