import os

import pytest

from shortlist import monitoring
from shortlist.monitoring import CounterMetric, board
from shortlist.monitoring.board import BOARD, Board, Lifetime
from shortlist.monitoring.memory import shared_memory


@pytest.fixture
def worker():
    """Makes the view of the worker in place 0 or 1, as at its start."""
    pages = [shared_memory(4096) for _ in range(2)]

    def worker(place):
        view = Board()
        view.join(pages, place)
        return view

    yield worker
    for page in pages:
        os.close(page)


def values(view):
    return {key[0]: total.values.tolist() for key, total in view.totals().items()}


def test_totals_outlive_a_worker_and_gauges_do_not(worker):
    first, second = worker(0), worker(1)
    for view in first, second:
        view.open(("total",), 1, Lifetime.SERVER)[0] += 2
        view.open(("version",), 2, Lifetime.OWNER)[1] += 3
        view.open(("queue",), 1, Lifetime.WORKER)[0] += 5
    first.pages[1].release()
    assert values(first) == {"total": [4], "version": [0, 6], "queue": [5]}
    assert first.totals()["version",].holders == 1

    worker(1).open(("version",), 2, Lifetime.OWNER)[1] += 1
    assert values(first)["version"] == [0, 7]
    assert first.totals()["version",].holders == 2


def test_a_place_is_reused_only_once_every_worker_has_closed_it(worker, monkeypatch):
    monkeypatch.setattr(board, "KEPT_SECONDS", 0)
    first, second = worker(0), worker(1)
    second.open(("0",), 20, Lifetime.OWNER)
    for version in map(str, range(500)):
        first.open((version,), 20, Lifetime.OWNER)[0] += 1
        first.close((version,))
    assert {key: found[0] for key, found in values(second).items()} == {"0": 1, "499": 1}


def test_a_full_page_fails_no_caller(worker):
    view = worker(0)
    for number in range(500):
        view.open((str(number),), 1, Lifetime.SERVER)[0] += 1
    assert 0 < len(view.totals()) < 500


def test_labels_past_the_limit_are_counted_as_other(monkeypatch):
    monkeypatch.setattr(monitoring, "MAX_SERIES", 2)
    metric = CounterMetric("bounded", "", "name")
    for name in "abcdea":
        metric.add(1, name)
    found = {key[-1]: t.values[0] for key, t in BOARD.totals("counter", "bounded").items()}
    assert found == {"a": 2, "b": 1, "other": 3}
