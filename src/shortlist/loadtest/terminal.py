"""The report as tables on a terminal."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.table import Table

from shortlist.loadtest.load import Load
from shortlist.loadtest.report import Report, counted, figure, verdict
from shortlist.loadtest.summary import Summary


@contextmanager
def progress() -> Iterator[Callable[[Load], None]]:
    """A spinner, on a terminal only, and the function that tells it which load runs."""
    with Console(stderr=True).status("Preparing requests", refresh_per_second=4) as status:
        yield lambda load: status.update(f"Running {load} for {load.warmup + load.duration:g} s")


def show(report: Report, stderr: bool = False) -> None:
    # Names and messages come from the server, so nothing in them is read as markup.
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    result = report.result
    console.print(f"{report.model} at {report.address}", style="bold")
    console.print(report.traffic, style="dim", soft_wrap=True)
    if len(report.runs) > 1:
        columns = "Load", "Requests/s", "p50 ms", "p99 ms", "p99.9 ms", "Errors"
        console.print(_table(columns, map(_step, report.runs)))
    else:
        console.print()
    facts = Table.grid(padding=(0, 3))
    for name, value in _facts(result):
        facts.add_row(f"  {name}", value)
    console.print(facts)
    latencies = {
        "Measured": result.latency_ms,
        "Corrected for waiting": result.corrected_latency_ms,
    }
    rows = [(name, *map(figure, row.values())) for name, row in latencies.items() if row]
    console.print(_table(("Latency in ms", *result.latency_ms), rows) if rows else "")
    for line, style in _conclusions(report):
        console.print(line, style=style, soft_wrap=True)


def _table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD)
    for position, name in enumerate(columns):
        table.add_column(name, justify="right" if position else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    return table


def _step(run: Summary) -> tuple[str, ...]:
    latencies = (figure(run.latency_ms.get(name)) for name in ("p50", "p99", "p99.9"))
    errors = sum(run.errors.values())
    return str(run.load), figure(run.requests_per_second), *latencies, f"{errors:,}"


def _facts(run: Summary) -> Iterator[tuple[str, str]]:
    yield "Load", f"{run.load}, {run.requests:,} requests in {run.seconds:.1f} s"
    yield "Requests/s", figure(run.requests_per_second)
    yield "Documents/s", figure(run.documents_per_second)
    yield "Documents per server CPU-second", figure(run.documents_per_server_cpu_second)
    yield (
        "Cores busy",
        f"server {figure(run.server_cores)}, generator {figure(run.generator_cores)}",
    )
    yield "Versions", counted(run.versions) or "-"
    yield "Errors", counted(run.errors) or "none"


def _conclusions(report: Report) -> Iterator[tuple[str, str]]:
    for status, message in report.result.error_messages.items():
        yield f"{status}: {' '.join(message.split())}", "dim"
    for warning in report.warnings():
        yield warning, "yellow"
    if report.highest_rate is not None:
        yield f"The highest rate that held is {figure(report.highest_rate)} requests/s.", "bold"
    yield from ((f"PASS {verdict(check)}", "green") for check in report.checks if check.passed)
    yield from ((f"FAIL {failure}", "bold red") for failure in report.failures())
