from types import SimpleNamespace

import numpy as np
import pytest

from shortlist.features.state import buckets
from shortlist.features.state.totals import Windows

NOW = 1_700_000_000.0
DAY = 86400.0
CLICKS, LIKES = buckets.series_mark("clicks"), buckets.series_mark("likes")


def added(records, owners, series, times, compact=True):
    cells = buckets.increments(series, times, np.ones(len(times)))
    for owner in set(owners):
        records[owner] += cells[np.equal(owners, owner)].tobytes()
    if compact:
        records[:] = buckets.compacted(records)


@pytest.mark.parametrize("seed", range(5))
def test_any_window_matches_a_plain_count_whatever_the_order(seed):
    rng = np.random.default_rng(seed)
    now = NOW + rng.uniform(0, 100 * DAY)
    times = now - np.exp(rng.uniform(0, np.log(50 * DAY), 20_000))
    times = np.sort(times) if seed % 2 else times
    owners, series = rng.integers(0, 4, len(times)), rng.choice([CLICKS, LIKES], len(times))
    records = [b""] * 5
    for at, part in enumerate(np.array_split(np.arange(len(times)), 37)):
        added(records, owners[part], series[part], times[part], at % 3 == 1)

    for later in 0, 7, 500, 2 * DAY:
        windows = np.append(np.exp(rng.uniform(np.log(60), np.log(30 * DAY), 60)), [60, 30 * DAY])
        counters = Windows(SimpleNamespace(series=LIKES, window=window) for window in windows)
        starts = np.array(counters.starts(now + later))
        assert (np.abs(now + later - windows - starts) <= windows / 12).all()
        found = counters.totals(records, list(starts))
        inside = (times >= starts[:, None]) & (series == LIKES)
        expected = np.stack([(inside & (owners == owner)).sum(axis=1) for owner in range(5)], 1)
        np.testing.assert_array_equal(found, expected)


def test_a_series_stays_under_a_kilobyte_however_many_events_it_gets():
    rng, records = np.random.default_rng(0), [b""]
    for now in NOW + rng.uniform(0, 3 * DAY, 40).cumsum():
        times = now - np.exp(rng.uniform(0, np.log(60 * DAY), 10_000))
        added(records, np.zeros(len(times), int), np.full(len(times), CLICKS), times)
        assert 800 < len(records[0]) < 960


def test_a_series_that_is_no_longer_counted_ages_out():
    records = [b""]
    added(records, [0], np.array([LIKES]), np.array([NOW]))
    added(records, [0], np.array([CLICKS]), np.array([NOW + 40 * DAY]))
    assert len(records[0]) == 16
