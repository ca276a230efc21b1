"""What must hold of a server in production, each measured value beside its condition.

    python -m benchmarks.production [TRIAL ...] [--quick]

Servers run on the first core, where they also load new versions, and the generator on the last.
"""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import serving
from benchmarks.harness import report
from benchmarks.serving_processes import ours
from shortlist.loadtest import Harness, Load, Run, Summary, summarise
from shortlist.loadtest.samples import OK
from shortlist.loadtest.summary import percentiles
from shortlist.server.settings import Settings
from testkit import production_trials as trials
from testkit.production_models import NETWORK, TREES, WRONG, Versions, build_versions
from testkit.servers import Server
from testkit.workloads import catboost_model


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


TRIALS: dict[str, Callable[[Bench], Iterator[Finding]]] = {
    "swaps": swaps,
    "rollback": rollback,
    "kill": kill,
    "sigterm": sigterm,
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
