"""Schedules, percentiles, the search and the reports, on runs whose latencies are known."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shortlist.errors import InputError
from shortlist.loadtest import Load, Run, summarise, terminal
from shortlist.loadtest.load import Share, schedule
from shortlist.loadtest.page import render
from shortlist.loadtest.report import Report
from shortlist.loadtest.samples import Log, merge
from shortlist.loadtest.search import MAX_STEPS, search
from shortlist.loadtest.summary import PERCENTILES, percentiles
from shortlist.loadtest.targets import Failure
from shortlist.loadtest.thresholds import Thresholds


def summary_of(load, latencies, result="m:1", lag=0.0, generator_cpu=0.1):
    log = Log()
    dues = np.linspace(0, load.duration, len(latencies), endpoint=False)
    for due, latency in zip(dues, latencies, strict=True):
        log.add(due, latency, lag, 10, result)
    seconds = max(load.duration, np.max(dues + latencies, initial=0))
    return summarise(Run(load, merge([log]), 0.0, seconds, (generator_cpu,), 0.5))


def report_of(*runs, name="m"):
    return Report(name, name, "today", name, 8, 1, False, None, [], 0, list(runs))


def test_poisson_gaps_are_exponential_over_all_processes():
    load = Load(rate=1000, poisson=True, duration=20)
    gaps = np.diff(sorted(due for i in range(3) for due in schedule(load, Share(i, 3))))
    assert gaps.mean() == pytest.approx(0.001, rel=0.03)
    assert gaps.std() == pytest.approx(0.001, rel=0.03)


@settings(max_examples=30)
@given(st.lists(st.floats(1e-3, 500), min_size=1, max_size=300))
def test_percentiles_are_right_to_three_digits(seconds):
    found, ranked = percentiles(np.array(seconds)), np.sort(seconds) * 1000
    assert found["max"] == pytest.approx(ranked[-1], rel=1e-3)
    for name, level in PERCENTILES.items():
        place = level / 100 * len(ranked)
        low, high = ranked[max(int(place) - 1, 0)], ranked[min(int(place), len(ranked) - 1)]
        assert low * 0.998 <= found[name] <= high * 1.002


def test_a_closed_loop_is_corrected_for_the_requests_that_a_stall_held_back():
    summary = summary_of(Load(concurrency=1, duration=5), [0.001] * 2000 + [1] + [0.001] * 2000)
    assert summary.latency_ms["p99.9"] == 1 and summary.latency_ms["max"] == 1000
    assert summary.corrected_latency_ms["p99"] > 900


@pytest.mark.parametrize(
    ("lag", "cpu", "latency", "reason"),
    [(0, 0.1, 1, None), (0.02, 0.1, 1, None), (0.02, 0.1, 0.021, "late"), (0, 1, 0.001, "core")],
)
def test_the_generator_is_blamed_only_for_its_own_slowness(lag, cpu, latency, reason):
    found = summary_of(Load(100, duration=1), [latency] * 100, lag=lag, generator_cpu=cpu)
    assert reason in found.generator_limit if reason else found.generator_limit is None


@pytest.mark.parametrize(
    ("closed", "max_p99", "edge"), [(400, 10, 300), (250, 10, 300), (400, 1e4, 400)]
)
def test_the_search_closes_in_on_the_edge(closed, max_p99, edge):
    def queue(load):
        count = int(load.rate or closed)
        backlog = np.arange(count) * max(1 / 400 - 1 / count, 0)
        return summary_of(load, backlog + 1 / (400 - min(count, 390)))

    runs, best = search(queue, Load(duration=1), Thresholds(max_p99=max_p99))
    assert best.load.rate == pytest.approx(edge, rel=0.06) and len(runs) <= MAX_STEPS + 1


def test_a_search_that_nothing_satisfies_fails():
    runs, best = search(lambda load: summary_of(load, [0.1] * 99), Load(), Thresholds(max_p99=1))
    assert best is None and not replace(report_of(*runs), searched=True).passed


def test_slow_refusals_are_in_the_tail_and_quick_ones_are_left_out():
    log, refusal = Log(), Failure("RESOURCE_EXHAUSTED", "the queue is full")
    for latency, result, count in (0.001, refusal, 900), (0.01, "m:1", 90), (1, refusal, 10):
        for _ in range(count):
            log.add(0, latency, 0, 1, result)
    latency = summarise(Run(Load(1000, duration=1), merge([log]), 0, 1, (0,), None)).latency_ms
    assert (latency["p50"], latency["p99"]) == pytest.approx((10, 1000), rel=2e-3)


def test_refusing_requests_passes_no_threshold():
    refused = summary_of(Load(10, duration=1), [0.001] * 10, Failure("UNAVAILABLE", "down"))
    checks = Thresholds(max_p99=50).check(refused)
    assert {check.name: check.passed for check in checks} == {
        "p99 in ms": False,
        "errors in %": False,
    }


@pytest.mark.parametrize(
    "options", [{"rate": 0}, {"rate": np.nan}, {"duration": np.inf}, {"concurrency": 0}]
)
def test_a_load_out_of_bounds_is_refused(options):
    with pytest.raises(InputError, match=f"expected the {next(iter(options))} from"):
        Load(**options)


def test_text_from_the_server_stays_text(capsys):
    text = '<img src="x">[/bold]'
    load = Load(10, duration=1)
    runs = summary_of(load, [0.01] * 10, text), summary_of(load, [0.01], Failure("UNKNOWN", text))
    report = report_of(*runs, summary_of(load, []), name=text)
    page = render(report)
    assert "&lt;img" in page and not re.search(r"<(img|script|link)|url\(|https?:", page)
    terminal.show(report)
    assert text in capsys.readouterr().out
    assert json.loads(report.as_json())["runs"][0]["versions"] == {text: 10}
