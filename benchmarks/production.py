"""What must hold of a server in production, each measured value beside its condition.

    python -m benchmarks.production [TRIAL ...] [--quick]

Servers run on the first core, where they also load new versions, and the generator on the last.
"""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import serving
from benchmarks.harness import report
from benchmarks.serving_processes import ours
from shortlist.loadtest import Harness, Load, Run, Summary, summarise
from shortlist.loadtest.samples import EXPIRED, OK
from shortlist.loadtest.summary import percentiles
from shortlist.server.settings import Settings
from testkit import production_trials as trials
from testkit.production_models import NETWORK, TREES, WRONG, Versions, build_versions
from testkit.servers import Server
from testkit.workloads import catboost_model

DEADLINE = 0.1
_STEADY_REQUESTS = 20


@dataclass(frozen=True)
class Finding:
    what: str
    measured: float
    at_most: float | None = None
    at_least: float | None = None

    def row(self, trial: str) -> dict[str, object]:
        row = {"trial": trial, "what": self.what, "measured": self.measured}
        if self.at_most is not None:
            row |= {"must be": f"<= {self.at_most:g}", "holds": self.measured <= self.at_most}
        if self.at_least is not None:
            row |= {"must be": f">= {self.at_least:g}", "holds": self.measured >= self.at_least}
        return row


@dataclass(frozen=True)
class Bench:
    versions: Versions
    quick: bool

    @property
    def seconds(self) -> float:
        return 0.5 if self.quick else 4

    @contextmanager
    def serving(
        self, version: int, *flags: str, workers: int = 1
    ) -> Iterator[tuple[Server, Harness, Path]]:
        with tempfile.TemporaryDirectory() as folder:
            self.versions.publish(Path(folder), version)
            with (
                ours(Path(folder), *flags, workers=workers) as server,
                trials.harness(server, self.versions) as loader,
            ):
                yield server, loader, Path(folder)

    def peak(self, loader: Harness) -> float:
        load = Load(concurrency=8, duration=self.seconds / 2, warmup=0.5)
        return summarise(loader.run(load)).goodput


def swaps(bench: Bench) -> Iterator[Finding]:
    count = 12 if bench.quick else 100
    with bench.serving(TREES, "--poll-seconds", "0.1") as (server, loader, repository):
        peaks = [bench.peak(loader)]
        trials.switch(server, bench.versions, repository, 2)
        peaks.append(bench.peak(loader))
        half = Load(min(peaks) / 2, duration=bench.seconds, warmup=0)
        steady = [loader.run(half).samples.latency]
        trials.switch(server, bench.versions, repository, 3)
        steady.append(loader.run(half).samples.latency)
        swapped = trials.swap(server, loader, bench.versions, repository, half, range(4, 4 + count))
    summary, memory = summarise(swapped.run), swapped.resident_mb
    steady_p99 = percentiles(np.concatenate(steady))["p99"]
    yield Finding("requests/s: half the slower version's peak", half.rate)
    yield Finding(
        "swaps that replies showed", len(summary.versions.keys() - {"3", WRONG}), None, count
    )
    yield Finding("failed requests", sum(summary.errors.values()), at_most=0)
    yield Finding("replies that mix versions", summary.versions.get(WRONG, 0), at_most=0)
    yield Finding("steady p99 in ms, both kinds", steady_p99)
    yield Finding("p99 / steady p99", summary.latency_ms["p99"] / steady_p99, at_most=2)
    # Trees and networks take turns, and a network's table is larger, so like is compared with like.
    growth = max(max(memory[first::2]) / memory[first] for first in (8, 9))
    yield Finding("most memory since / at the ninth or tenth swap", growth, at_most=1.1)
    yield from _generator(summary)


def overload(version: int, bench: Bench) -> Iterator[Finding]:
    with bench.serving(version) as (server, loader, _):
        peak = bench.peak(loader)
        light = Load(peak / 2, duration=bench.seconds / 2, warmup=0, deadline=DEADLINE)
        steady = summarise(loader.run(light))
        heavy = replace(light, rate=2 * peak, duration=1.5 * bench.seconds)
        seen = trials.overload(server, loader, heavy, light)
        kept = np.median([_kept_share(bench, loader) for _ in range(1 if bench.quick else 7)])
    summary, samples, memory = summarise(seen.during), seen.during.samples, seen.resident_mb
    in_time = samples.having(OK) & (samples.latency <= DEADLINE)
    met = 100 * in_time.sum() / max(samples.having(OK, EXPIRED).sum(), 1)
    pause = seen.after.start - seen.during.start - heavy.duration
    recovery = pause + _settling(seen.after, 2 * steady.latency_ms["p99"] / 1000)
    yield Finding("peak goodput in requests/s", peak)
    yield Finding("% of it at twice the load", 100 * float(kept), at_least=85)
    yield Finding(f"% of accepted requests within {DEADLINE:g} s", float(met), at_least=99)
    yield Finding("most memory, second half / first", max(memory[10:]) / max(memory[:10]), 1.1)
    yield Finding("seconds to recover", recovery, at_most=1)
    yield from _statuses(seen.during)
    yield from _generator(summary)


def _kept_share(bench: Bench, loader: Harness) -> float:
    """Goodput at twice the peak, over that peak. A core's speed drifts, so each has its own."""
    peak = bench.peak(loader)
    heavy = Load(2 * peak, duration=bench.seconds / 2, warmup=0, deadline=DEADLINE)
    return summarise(loader.run(heavy)).goodput / peak


def _settling(run: Run, limit: float) -> float:
    """When the first streak of requests began that were all answered within the limit."""
    order = np.argsort(run.samples.due)
    fine = (run.samples.having(OK) & (run.samples.latency <= limit))[order]
    streaks = np.flatnonzero(
        np.convolve(fine, np.ones(_STEADY_REQUESTS), "valid") == _STEADY_REQUESTS
    )
    return float(run.samples.due[order[streaks[0]]]) if len(streaks) else float("inf")


def _statuses(run: Run) -> Iterator[Finding]:
    for (status, _), count in run.samples.counts().items():
        if status != OK:
            yield Finding(f"calls that ended in {status}", count)


def _generator(summary: Summary) -> Iterator[Finding]:
    if summary.generator_limit:
        yield Finding(f"the generator was the limit: {summary.generator_limit}", 1, at_most=0)


def rollback(bench: Bench) -> Iterator[Finding]:
    with bench.serving(TREES) as (server, loader, repository):
        seconds = trials.roll_back(server, loader, bench.versions, repository, catboost_model())
    what = "most seconds to roll back at full load, while another model compiles"
    yield Finding(what, max(seconds), at_most=Settings.poll_seconds)


def kill(bench: Bench) -> Iterator[Finding]:
    with bench.serving(NETWORK, workers=2) as (server, loader, _):
        killed = trials.kill_worker(server, loader)
    failed = sum(summarise(killed.run).errors.values())
    yield Finding(f"failed calls, of {trials.CALLERS} in flight", failed, at_most=trials.CALLERS)
    yield from _statuses(killed.run)
    yield Finding("seconds until a new worker listens", killed.took, at_most=3)


def sigterm(bench: Bench) -> Iterator[Finding]:
    with bench.serving(NETWORK, "--drain-delay", str(Settings.drain_delay)) as (server, loader, _):
        stopped = trials.terminate(server, loader)
    yield Finding("calls in flight at the signal", int(stopped.in_flight().sum()), at_least=1)
    yield Finding("calls accepted before it and not answered", int(stopped.lost().sum()), at_most=0)
    yield from _statuses(stopped.run)
    yield Finding("exit code", abs(server.process.returncode), at_most=0)
    yield Finding("seconds to exit", stopped.took)


def ratios(bench: Bench) -> Iterator[Finding]:
    effort = serving.QUICK if bench.quick else serving.Effort(rounds=3)
    # The first bound is for AVX-512 VBMI. With AVX2 it is 3.5.
    for rows, least in (1000, 5), (100, 2.5):
        ratio = serving.against_catboost(rows, effort)[-1]["ratio"]
        yield Finding(f"against a CatBoost server, {rows} documents", ratio, at_least=least)
    for row in serving.faces(effort):
        if row["call"].startswith("tritonclient"):
            yield Finding(f"{row['call']} / native", row["ratio"], at_least=0.75)


TRIALS: dict[str, Callable[[Bench], Iterator[Finding]]] = {
    "swaps": swaps,
    "overload-network": partial(overload, NETWORK),
    "overload-trees": partial(overload, TREES),
    "rollback": rollback,
    "kill": kill,
    "sigterm": sigterm,
    "ratios": ratios,
}


def main() -> None:
    names, quick = serving.choose(TRIALS, __doc__)
    cbm = catboost_model(serving.QUICK.trees) if quick else catboost_model()
    with tempfile.TemporaryDirectory() as folder:
        items = 2000 if quick else 20_000
        bench = Bench(build_versions(Path(folder), cbm, 1000, items, (512, 256, 128)), quick)
        for name in names:
            report(f"production-{name}", [finding.row(name) for finding in TRIALS[name](bench)])


if __name__ == "__main__":
    main()
