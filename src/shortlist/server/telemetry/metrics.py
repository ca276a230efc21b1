"""The counts of all workers, in Prometheus's format."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping

import numpy as np
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from shortlist.monitoring.board import BOARD, KEPT_SECONDS, Key, Total
from shortlist.server.repository.plan import VersionStatus
from shortlist.server.telemetry import meters, process_metrics
from shortlist.server.telemetry.input_health import input_gauges

_RETIRED_SHOWN = 10
"""How many of a model's retired versions keep their series for a while, for the last scrapes."""
_HISTOGRAMS = {
    "queue_seconds": (meters.QUEUE, "From a decoded request to the start of its scoring."),
    "compute_seconds": (meters.COMPUTE, "Scoring a request."),
}
_OF_LOADED_VERSIONS = {
    "version_requests": (meters.OK, "Requests that a loaded version answered."),
    "shadow_requests": (meters.SHADOWED, "Requests that a version scored as a shadow."),
    "shadow_failures": (meters.SHADOW_FAILED, "Shadow requests that failed."),
    "shadow_skipped": (meters.SHADOW_SKIPPED, "Shadow requests left out for lack of time."),
    "shadow_gap": (meters.SHADOW_GAP, "Sum of mean absolute differences from served scores."),
}
_OF_SHADOWS = {
    "shadow_top_overlap": (meters.OVERLAP, "Share of the served top 10 in the shadow's top 10."),
    "shadow_rank_correlation": (meters.CORRELATION, "Spearman's, with the served ranking."),
}


class Metrics(Collector):
    """A worker counts as up from when it makes this."""

    def __init__(self, status: Callable[[], list[VersionStatus]]) -> None:
        self._status = status
        process_metrics.announce_worker()

    def text(self) -> bytes:
        return generate_latest(self)

    def cpu_seconds(self) -> float:
        """Of the supervisor, the workers and the children that they have waited for."""
        return process_metrics.usage(fine=True).cpu_seconds

    def collect(self) -> Iterator[Metric]:
        totals = dict(sorted(BOARD.totals().items()))
        yield from _of_versions(totals)
        yield from _declared(totals)
        yield from input_gauges()
        states = GaugeMetricFamily(
            "shortlist_version", "1 for each version's state.", labels=["model", "version", "state"]
        )
        for status in self._status():
            states.add_metric([status.model, status.version, status.state], 1)
        yield states
        used = process_metrics.usage()
        yield GaugeMetricFamily("shortlist_workers", "Workers that are up.", used.workers)
        yield CounterMetricFamily("process_cpu_seconds", "Of all processes.", used.cpu_seconds)
        yield GaugeMetricFamily("process_resident_memory_bytes", "Of all processes.", used.memory)


def _declared(totals: Mapping[Key, Total]) -> Iterator[Metric]:
    """Each `CounterMetric` and `GaugeMetric`."""
    families: dict[str, Metric] = {}
    for key, total in totals.items():
        if key[0] in ("counter", "gauge"):
            kind, name, description, *pairs = key
            family = families.setdefault(name, Metric(f"shortlist_{name}", description, kind))
            labels = dict(zip(pairs[::2], pairs[1::2], strict=True))
            family.add_sample(family.name + "_total" * (kind == "counter"), labels, total.values[0])
    yield from families.values()


def _shown_versions(totals: Mapping[Key, Total]) -> dict[Key, Total]:
    """By model and version: those that are loaded, and the last few that were."""
    versions = {key[1:]: total for key, total in totals.items() if key[0] == "version"}
    shown, retired = set(), Counter[str]()
    for key, total in sorted(versions.items(), key=lambda pair: -pair[1].closed_at):
        retired[key[0]] += not total.holders
        recent = time.monotonic() - total.closed_at < KEPT_SECONDS
        if total.holders or (recent and retired[key[0]] <= _RETIRED_SHOWN):
            shown.add(key)
    return {key: total for key, total in versions.items() if key in shown}


def _of_versions(totals: Mapping[Key, Total]) -> Iterator[Metric]:
    versions, names = _shown_versions(totals), ["model", "version"]
    requests = CounterMetricFamily(
        "shortlist_requests", "Score and rank requests.", labels=[*names, "status"]
    )
    for labels, total in versions.items():
        for slot, status in enumerate(meters.STATUSES):
            requests.add_metric([*labels, status], total.values[slot])
    yield requests
    versions.pop(("", ""), None)
    for name, (first, text) in _HISTOGRAMS.items():
        histogram = HistogramMetricFamily(f"shortlist_{name}", text, labels=names)
        for labels, total in versions.items():
            below = np.cumsum(total.values[first : first + meters.SUM])
            buckets = list(zip([*map(str, meters.BOUNDS), "+Inf"], below, strict=True))
            histogram.add_metric(labels, buckets, total.values[first + meters.SUM])
        yield histogram
    for name, (slot, text) in _OF_LOADED_VERSIONS.items():
        family = CounterMetricFamily(f"shortlist_{name}", text, labels=names)
        for labels, total in versions.items():
            if total.holders:
                family.add_metric(labels, total.values[slot])
        yield family
    for name, (slot, text) in _OF_SHADOWS.items():
        gauge = GaugeMetricFamily(f"shortlist_{name}", text, labels=names)
        for labels, total in versions.items():
            if total.holders and (weight := total.values[meters.COMPARED]):
                gauge.add_metric(labels, total.values[slot] / weight)
        yield gauge
