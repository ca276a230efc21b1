"""Finds the highest rate at which the latency and error thresholds hold."""

from collections.abc import Callable
from dataclasses import replace

from shortlist.loadtest.load import Load
from shortlist.loadtest.summary import Summary
from shortlist.loadtest.thresholds import Thresholds

MAX_STEPS = 8
_PRECISION = 0.04
_KEPT_UP = 0.98


def search(
    measure: Callable[[Load], Summary], load: Load, thresholds: Thresholds
) -> tuple[list[Summary], Summary | None]:
    """Every run, and the one at the highest rate that held.

    A closed loop shows roughly what the server can do. Open loops then close in on the edge.
    """
    runs = [measure(replace(load, rate=None, poisson=False))]
    wanted = replace(thresholds, min_rate=None, min_documents_per_cpu_second=None)
    capacity, best = runs[0].requests_per_second, None
    low, high, rate = 0.0, None, capacity / 2
    while len(runs) <= MAX_STEPS and rate * load.duration >= 1 and rate >= 0.1:
        rate = float(f"{rate:.3g}")
        runs.append(measure(replace(load, rate=rate, warmup=0)))
        if _holds(runs[-1], wanted):
            low, best = rate, runs[-1]
        else:
            high = rate
        if high is not None and high - low <= _PRECISION * high:
            break
        rate = max(capacity, low * 1.25) if high is None else (low + high) / 2
    return runs, best


def _holds(summary: Summary, thresholds: Thresholds) -> bool:
    # Past capacity the queue grows, and in a short step a generous p99 would not yet show it.
    settled = summary.seconds - summary.latency_ms.get("p50", 0) / 1000
    kept_up = summary.load.duration >= _KEPT_UP * settled
    return kept_up and all(check.passed for check in thresholds.check(summary))
