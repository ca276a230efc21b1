import pytest

from shortlist.errors import OverloadedError
from shortlist.server.admission import backlog


@pytest.fixture
def refused(monkeypatch):
    """Which calls are refused, of ones 30 ms apart with this time left, on a core this busy."""

    def run(lefts, busy):
        watcher, found = backlog.Backlog(), []
        for step, left in enumerate(lefts, 1):
            monkeypatch.setattr(backlog, "process_time", lambda step=step: step * 0.03 * busy)
            try:
                watcher.admit(step * 0.03, left)
            except OverloadedError:
                found.append(left)
        return found

    return run


def test_calls_that_waited_are_refused_once_one_came_too_late(refused):
    assert refused([0.1, 0.07, 0.04, 0.002, 0.03, 0.06], busy=1) == [0.002, 0.03]


def test_a_full_core_alone_refuses_nothing(refused):
    assert refused([0.02, 0.015, 0.012, 0.018], busy=1) == []


def test_a_free_core_takes_any_deadline(refused):
    assert refused([30, 0.002, 0.01, 30, 0.002], busy=0.5) == []
