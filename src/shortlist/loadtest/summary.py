"""The figures of one run. Latencies are in milliseconds."""

from dataclasses import dataclass

import numpy as np
from hdrh.histogram import HdrHistogram

from shortlist.inputs.frame import Array
from shortlist.loadtest.harness import Run
from shortlist.loadtest.load import Load
from shortlist.loadtest.samples import EXPIRED, NOT_SENT, OK, Samples
from shortlist.system.cores import usable_cores

PERCENTILES = {"p50": 50.0, "p90": 90.0, "p95": 95.0, "p99": 99.0, "p99.9": 99.9}

_BUSY = 0.9
_LATE_MS = 5.0
_WINDOW_SECONDS = 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 300, 900
_WINDOWS = 120


@dataclass(frozen=True)
class Window:
    """The requests that were due in one stretch of time, and the replies that came in it."""

    start: float
    answered_per_second: float
    errors_per_second: float
    latency_ms: dict[str, float]


@dataclass(frozen=True)
class Summary:
    load: Load
    seconds: float
    requests: int
    errors: dict[str, int]
    error_messages: dict[str, str]
    versions: dict[str, int]
    requests_per_second: float
    """Those that were answered."""
    goodput: float
    """Those that were answered within the deadline, a second."""
    documents_per_second: float
    documents_per_server_cpu_second: float | None
    server_cores: float | None
    latency_ms: dict[str, float]
    """Empty if every request was refused."""
    corrected_latency_ms: dict[str, float]
    """For a closed loop: with the requests added that its callers held back while they waited."""
    generator_cores: float
    generator_limit: str | None
    """Why the figures say more about the generator than about the server, if they do."""
    timeline: tuple[Window, ...]

    @property
    def error_percent(self) -> float:
        return 100 * sum(self.errors.values()) / max(self.requests, 1)


def summarise(run: Run) -> Summary:
    samples, seconds, cpu = run.samples, run.seconds, run.server_cpu_seconds
    answered, counts = samples.having(OK), samples.counts()
    waits = samples.latency[_timed(samples)]
    latency, documents = percentiles(waits), int(samples.documents.sum())
    return Summary(
        run.load,
        seconds,
        len(answered),
        errors={status: n for (status, _), n in counts.items() if status != OK},
        error_messages=samples.details,
        versions={label: n for (_, label), n in counts.items() if label},
        requests_per_second=int(answered.sum()) / seconds,
        goodput=int((samples.latency[answered] <= run.load.deadline).sum()) / seconds,
        documents_per_second=documents / seconds,
        documents_per_server_cpu_second=documents / cpu if cpu else None,
        server_cores=cpu / seconds if cpu else None,
        latency_ms=latency,
        corrected_latency_ms={} if run.load.rate else percentiles(waits, corrected=True),
        generator_cores=sum(run.generator_cpu_seconds) / seconds,
        generator_limit=_generator_limit(run, latency.get("p99", 0.0)),
        timeline=_timeline(run),
    )


def percentiles(seconds: Array, corrected: bool = False) -> dict[str, float]:
    """To three digits. `corrected` fills each long wait with the requests that it displaced."""
    if not len(seconds):
        return {}
    micros = np.maximum(np.rint(seconds.astype(np.float64) * 1e6), 1).astype(np.int64)
    longest, usual = int(micros.max()), int(micros.mean())
    histogram = HdrHistogram(1, max(longest, 2), 3)
    for value, count in np.column_stack(np.unique(micros, return_counts=True)).tolist():
        histogram.record_corrected_value(
            value, usual if corrected and value > 2 * usual else 0, count
        )
    found = histogram.get_percentile_to_value_dict(list(PERCENTILES.values()))
    figures = {name: min(found[level], longest) / 1000 for name, level in PERCENTILES.items()}
    return figures | {"max": longest / 1000}


def _timed(samples: Samples) -> Array:
    """Which requests count for latency. Quick refusals would flatter it, and slow ones are tail."""
    counted = samples.having(OK, EXPIRED, NOT_SENT)
    if counted.any():
        counted |= samples.latency > np.percentile(samples.latency[counted], 99)
    return counted


def _generator_limit(run: Run, p99: float) -> str | None:
    lag = percentiles(run.samples.lag).get("p99", 0.0)
    if run.load.rate and lag > max(_LATE_MS, p99 / 2):
        return f"it sent 1% of the requests over {lag:,.0f} ms late"
    used = run.generator_cpu_seconds
    busy = max(*used, sum(used) / usable_cores()) / run.seconds
    return f"it used {busy:.0%} of a core per process" if busy > _BUSY else None


def _timeline(run: Run) -> tuple[Window, ...]:
    samples = run.samples
    span = min(run.seconds, run.load.duration)
    enough = max(span / _WINDOWS, min(10 * span / max(len(samples.due), 1), span / 10))
    width = next((w for w in _WINDOW_SECONDS if w >= enough), enough)
    edges = np.arange(max(int(span / width + 1e-6), 1) + 1) * width
    ends, answered = samples.due + samples.latency, samples.having(OK)
    good, bad = (np.histogram(ends[mask], edges)[0] / width for mask in (answered, ~answered))
    timed = np.flatnonzero(_timed(samples))
    timed = timed[np.argsort(samples.due[timed])]
    parts = np.split(samples.latency[timed], np.searchsorted(samples.due[timed], edges[1:-1]))
    return tuple(
        Window(round(float(start), 3), float(ok), float(failed), _rough_percentiles(part))
        for start, ok, failed, part in zip(edges, good, bad, parts, strict=False)
    )


def _rough_percentiles(seconds: Array) -> dict[str, float]:
    if not len(seconds):
        return {}
    values = np.percentile(seconds, [50, 99, 100], method="inverted_cdf").tolist()
    return {name: round(v * 1000, 3) for name, v in zip(("p50", "p99", "max"), values, strict=True)}
