"""The real Flink runs only if SHORTLIST_FLINK_PYTHON names a Python that has apache-flink."""

import json
import os
import re
import subprocess
import urllib.request
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

import shortlist
from shortlist.errors import UnavailableError
from shortlist.flink import EventSender
from testkit.stores import free_port
from tests.features.support import event


def test_the_sender_leaves_out_only_the_bad_events_and_gives_up_in_time(plain_server):
    events = [event(f"s{n}", item="sent") for n in range(9)]
    events[4]["user"] = None
    refusals = EventSender(f"http://{plain_server.http_address}").send(
        list(map(json.dumps, events))
    )
    assert "'user'" in json.loads(refusals.pop(4))["reason"] and not any(refusals)
    with shortlist.Client(plain_server.address) as client:
        assert client.features(ids=["sent"])["by_item"] == [8]
    with pytest.raises(UnavailableError):
        EventSender(f"http://127.0.0.1:{free_port()}", patience=0.1).send(["{}"])


@pytest.mark.skipif("SHORTLIST_FLINK_PYTHON" not in os.environ, reason="needs apache-flink")
@pytest.mark.timeout(900)
def test_the_example_counts_each_event_once_across_a_restart(plain_server, tmp_path):
    hits = np.random.default_rng(0).integers(1000, 1020, (12_000, 2)).tolist()
    now = datetime.now(UTC).isoformat()
    lines = [f"{now} h{n} GET /view?user={u}&item={i}" for n, (u, i) in enumerate(hits)]
    lines += [f"{now} h0 GET /robots.txt", "never h1 GET /view?user=1&item=1"]
    (tmp_path / "log").mkdir()
    (tmp_path / "log/access.log").write_text("\n".join(lines))
    python, url = os.environ["SHORTLIST_FLINK_PYTHON"], f"http://{plain_server.http_address}"
    paths = {"PYTHONPATH": str(Path(shortlist.__file__).parents[1])}
    paths["PATH"] = f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}"
    words = python, Path(__file__).with_name("flink_job.py"), tmp_path, url
    done = subprocess.run(words, env=os.environ | paths, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-5000:]
    assert (tmp_path / "failed").exists() and "expected a time" in done.stdout

    counts, items = Counter(map(tuple, hits)), range(1000, 1020)
    with shortlist.Client(plain_server.address) as client:
        for user in items:
            found = client.features(user=user, ids=items)["by_pair"]
            assert found.tolist() == [counts[user, item] for item in items]
    with urllib.request.urlopen(f"{url}/metrics") as reply:
        again = re.search(rb'events_total\{outcome="duplicate"\} (\S+)', reply.read())
    assert float(again[1]) < 2500, "the job began anew, and not from its checkpoint"
