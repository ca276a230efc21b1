"""A load test of a served model, from its description to the report."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime

from shortlist.client import Client
from shortlist.client.connection import Connection
from shortlist.errors import InputError, ShortlistError
from shortlist.loadtest.harness import Harness
from shortlist.loadtest.load import Load
from shortlist.loadtest.report import Report
from shortlist.loadtest.search import search
from shortlist.loadtest.summary import Summary, summarise
from shortlist.loadtest.targets import GrpcTarget
from shortlist.loadtest.thresholds import Thresholds
from shortlist.loadtest.workload import Workload

ASK_SECONDS = 10.0
"""How long to wait for the server's description or status."""


@dataclass(frozen=True)
class LoadPlan:
    loads: tuple[Load, ...]
    """Run in turn. A search takes one, and varies its rate."""
    search: bool = False
    thresholds: Thresholds = field(default_factory=Thresholds)
    connections: int = 8
    processes: int = 1

    def __post_init__(self) -> None:
        if self.search and self.thresholds.max_p99 is None:
            raise InputError("a search needs the latency to hold; give --max-p99 in milliseconds")
        if self.search and any(load.rate for load in self.loads):
            raise InputError("a search chooses its own rates; give --search or --rate, not both")
        if not self.search and any(load.poisson and not load.rate for load in self.loads):
            raise InputError("Poisson arrivals need a rate; give --rate or --search")


def load_test(
    connection: Connection,
    workload: Workload,
    plan: LoadPlan,
    announce: Callable[[Load], object] = lambda load: None,
) -> Report:
    started = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC"
    with Client(**asdict(replace(connection, timeout=ASK_SECONDS))) as client:
        description = client.describe(workload.model, workload.version)
        traffic, words = workload.traffic(description)
        with Harness(
            GrpcTarget(connection, workload.method),
            traffic,
            connections=plan.connections,
            processes=plan.processes,
            server_cpu=lambda: _cpu_seconds(client),
        ) as harness:

            def measure(load: Load) -> Summary:
                announce(load)
                return summarise(harness.run(load))

            if plan.search:
                runs, best = search(measure, plan.loads[0], plan.thresholds)
            else:
                runs, best = [measure(load) for load in plan.loads], None
    result = best or (runs[-1] if plan.search else max(runs, key=lambda run: run.load.rate or 0))
    return Report(
        connection.address,
        description.name,
        started,
        words,
        max(plan.connections, plan.processes),
        plan.processes,
        plan.search,
        best.load.rate if best else None,
        plan.thresholds.check(result),
        runs.index(result),
        runs,
    )


def _cpu_seconds(client: Client) -> float | None:
    """A server that went down under the load still deserves its report."""
    try:
        return client.status().cpu_seconds
    except ShortlistError:
        return None
