"""The counts of all workers, in Prometheus's format."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
import psutil
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from shortlist.inputs.frame import Array
from shortlist.server.repository.catalog import VersionStatus
from shortlist.server.telemetry import counters
from shortlist.server.telemetry.counters import Counters

_OF_MODELS = {
    "documents": (counters.DOCUMENTS, "Candidates scored."),
    "fresh_profiles": (counters.FRESH, "Ids scored from a profile in the request."),
    "unknown_ids": (counters.UNKNOWN, "Ids that had no profile."),
    "flagged_replies": (counters.FLAGGED, "Replies that were less than the full answer."),
}
_HISTOGRAMS = {
    "queue_seconds": (counters.QUEUE, "From a decoded request to the start of its scoring."),
    "compute_seconds": (counters.COMPUTE, "Scoring a request."),
}
_OF_VERSIONS = {
    "version_requests": (counters.ANSWERED, "Requests that a loaded version answered."),
    "shadow_requests": (counters.SHADOWED, "Requests that a version scored as a shadow."),
    "shadow_failures": (counters.SHADOW_FAILED, "Shadow requests that failed."),
    "shadow_skipped": (counters.SHADOW_SKIPPED, "Shadow requests left out for lack of time."),
    "shadow_gap": (counters.SHADOW_GAP, "Sum of mean absolute differences from served scores."),
}


class Metrics(Collector):
    def __init__(self, counts: Counters, status: Callable[[], list[VersionStatus]]) -> None:
        self._counts, self._status = counts, status

    def text(self) -> bytes:
        return generate_latest(self)

    def cpu_seconds(self) -> float:
        """Of the supervisor, the workers and the children that they have waited for."""
        total = 0.0
        for process in self._processes():
            with suppress(psutil.Error):
                used = process.cpu_times()
                own = time.process_time() if process.pid == os.getpid() else used.user + used.system
                total += own + used.children_user + used.children_system
        return total

    def collect(self) -> Iterator[Metric]:
        yield from self._models()
        yield from self._versions()
        yield from self._workers()

    def _sums(self, kind: str) -> dict[tuple[str, ...], Array]:
        rows = defaultdict(list)
        for labels, slots in self._counts.read(kind):
            rows[labels].append(slots)
        return {labels: np.sum(rows[labels], axis=0) for labels in sorted(rows)}

    def _models(self) -> Iterator[Metric]:
        sums = self._sums("model")
        requests = CounterMetricFamily(
            "shortlist_requests", "Score and rank requests.", labels=["model", "status"]
        )
        for labels, slots in sums.items():
            for slot, status in enumerate(counters.STATUSES):
                requests.add_metric([*labels, status], slots[slot])
        yield requests
        sums.pop(("",), None)
        yield from _counters(_OF_MODELS, ["model"], sums)
        for name, (first, text) in _HISTOGRAMS.items():
            histogram = HistogramMetricFamily(f"shortlist_{name}", text, labels=["model"])
            for labels, slots in sums.items():
                below = np.cumsum(slots[first : first + counters.SUM])
                buckets = list(zip([*map(str, counters.BOUNDS), "+Inf"], below, strict=True))
                histogram.add_metric(labels, buckets, slots[first + counters.SUM])
            yield histogram

    def _versions(self) -> Iterator[Metric]:
        yield from _counters(_OF_VERSIONS, ["model", "version"], self._sums("version"))
        states = GaugeMetricFamily(
            "shortlist_version", "1 for each version's state.", labels=["model", "version", "state"]
        )
        for status in self._status():
            states.add_metric([status.model, status.version, status.state], 1)
        yield states

    def _workers(self) -> Iterator[Metric]:
        workers = [slots for _, slots in self._counts.read("worker")]
        queued, size = (
            sum(w[at] for w in workers) for at in (counters.QUEUED, counters.QUEUED_BYTES)
        )
        restarts = sum(slots[counters.RESTARTS] for _, slots in self._counts.read("supervisor"))
        memory = 0
        for process in self._processes():
            with suppress(psutil.Error):
                memory += process.memory_info().rss
        yield GaugeMetricFamily("shortlist_workers", "Workers that are up.", len(workers))
        yield GaugeMetricFamily("shortlist_queued_requests", "Queued or being scored.", queued)
        yield GaugeMetricFamily("shortlist_queued_bytes", "The size of those requests.", size)
        yield CounterMetricFamily("shortlist_worker_restarts", "Workers that died.", restarts)
        yield CounterMetricFamily("process_cpu_seconds", "Of all processes.", self.cpu_seconds())
        yield GaugeMetricFamily("process_resident_memory_bytes", "Of all processes.", memory)

    def _processes(self) -> Iterator[psutil.Process]:
        for kind in "worker", "supervisor":
            for _, slots in self._counts.read(kind):
                with suppress(psutil.Error):
                    yield psutil.Process(int(slots[counters.PID]))


def _counters(
    table: dict[str, tuple[int, str]], names: list[str], sums: dict[tuple[str, ...], Array]
) -> Iterator[Metric]:
    for name, (slot, text) in table.items():
        family = CounterMetricFamily(f"shortlist_{name}", text, labels=names)
        for labels, slots in sums.items():
            family.add_metric(labels, slots[slot])
        yield family
