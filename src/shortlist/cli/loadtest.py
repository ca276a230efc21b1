"""`shortlist loadtest`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from shortlist.cli import _batch, _reading
from shortlist.errors import InputError

MISSED = 3
"""The exit code when the test ran and failed, as against 1 when it could not run."""


@_reading.takes(_reading.MODEL_INPUTS)
def command(
    address: Annotated[str, Argument(metavar="HOST:PORT", help="The server's gRPC address.")],
    model: Annotated[
        str, Option(metavar="NAME", help="May be left out if the server has only one.")
    ] = "",
    version: Annotated[str, Option(help="A version or a label.")] = "",
    rate: Annotated[
        list[float] | None,
        Option(help="Requests/s in an open loop; repeat it for a curve. Default: a closed loop."),
    ] = None,
    poisson: Annotated[bool, Option("--poisson", help="Random gaps instead of equal.")] = False,
    search: Annotated[
        bool, Option("--search", help="Find the highest rate that holds --max-p99.")
    ] = False,
    concurrency: Annotated[int, Option(help="Callers in a closed loop.")] = 16,
    duration: Annotated[
        float | None, Option(metavar="SECONDS", help="Of each run. Default: 10; in a search, 3.")
    ] = None,
    warmup: Annotated[float, Option(metavar="SECONDS", help="Unmeasured load first.")] = 1.0,
    deadline: Annotated[float, Option(metavar="MS", help="Of each request.")] = 10_000,
    connections: Annotated[int, Option(help="Shared out among the processes.")] = 8,
    processes: Annotated[int, Option(help="Generator processes.")] = 1,
    candidates: Annotated[int, Option(help="Per request, unless a file's groups decide.")] = 100,
    ids: Annotated[
        int, Option(metavar="N", help="Send made-up item and user ids below N, for live features.")
    ] = 0,
    top_k: Annotated[int | None, Option(help="Call Rank for this many, not Score.")] = None,
    output: Annotated[str | None, Option(help="The model's output to rank by.")] = None,
    replay: Annotated[
        Path | None, Option(metavar="FILE", help="Send this table's rows, not made-up ones.")
    ] = None,
    group: Annotated[
        str | None, Option(metavar="COLUMN", help="Rows that share it make one request.")
    ] = None,
    context: _batch.Context = None,
    ignore: _batch.Ignore = None,
    seed: Annotated[int, Option(help="For made-up requests and Poisson gaps.")] = 0,
    json: Annotated[
        Path | None, Option(metavar="FILE", help="Write the report as JSON; - for stdout.")
    ] = None,
    html: Annotated[Path | None, Option(metavar="FILE", help="Write a page with charts.")] = None,
    max_p50: Annotated[float | None, Option(metavar="MS", help="Fail above this median.")] = None,
    max_p99: Annotated[float | None, Option(metavar="MS", help="Fail above this p99.")] = None,
    max_p999: Annotated[float | None, Option(metavar="MS", help="Fail above this p99.9.")] = None,
    max_errors: Annotated[
        float | None,
        Option(metavar="PERCENT", help="Fail above this. Default: 0 if any threshold is set."),
    ] = None,
    min_rate: Annotated[float | None, Option(help="Fail below this many answers/s.")] = None,
    min_efficiency: Annotated[
        float | None, Option(help="Fail below this many documents per server CPU-second.")
    ] = None,
    token: Annotated[
        str | None, Option(envvar="SHORTLIST_TOKEN", help="A bearer token.", show_default=False)
    ] = None,
    tls: Annotated[bool, Option("--tls", help="Use TLS with the system's authorities.")] = False,
    ca: Annotated[Path | None, Option(metavar="FILE", help="Use TLS with this authority.")] = None,
    cert: Annotated[Path | None, Option(metavar="FILE", help="For mutual TLS.")] = None,
    key: Annotated[Path | None, Option(metavar="FILE", help="The key of --cert.")] = None,
    *,
    reading: _reading.ReadingFlags,
) -> None:
    """Measure a server's throughput and latency under load."""
    from shortlist.client.connection import Connection
    from shortlist.files import replacing
    from shortlist.loadtest import Load, terminal
    from shortlist.loadtest.page import render
    from shortlist.loadtest.replay import Replay
    from shortlist.loadtest.session import LoadPlan, load_test
    from shortlist.loadtest.thresholds import Thresholds
    from shortlist.loadtest.workload import Workload

    seconds = (3 if search else 10) if duration is None else duration
    rates: list[float | None] = [*rate] if rate else [None]
    plan = LoadPlan(
        tuple(Load(r, poisson, concurrency, seconds, warmup, deadline / 1000, seed) for r in rates),
        search,
        Thresholds(max_p50, max_p99, max_p999, min_rate, min_efficiency, max_errors),
        connections,
        processes,
    )
    if (group or context or ignore) and not replay:
        raise InputError("--group, --context and --ignore describe a file; give --replay too")
    shared, ignored = _batch.pairs(context), _batch.names(ignore)
    source = Replay(replay, reading.options(), group, shared, ignored) if replay else None
    workload = Workload(model, version, candidates, seed, top_k, output, source, ids)
    connection = Connection(address, token=token, tls=tls, ca=ca, cert=cert, key=key)
    if json and json == html:
        raise InputError(f"--json and --html both name {json}; give each a file of its own")
    _batch.exit_on_sigterm()
    with ExitStack() as stack:
        # Opened first, so that a long test is not run for a report that cannot be written.
        inputs = [replay] if replay and replay.exists() else []
        files = {
            path: stack.enter_context(replacing(path, inputs)) for path in (json, html) if path
        }
        with terminal.progress() as announce:
            report = load_test(connection, workload, plan, announce)
        terminal.show(report, stderr=Path("-") in files)
        for path, file in files.items():
            text = report.as_json() if path == json else render(report, max_p99)
            file.write(text.encode(errors="backslashreplace"))
    if not report.passed:
        raise Exit(MISSED)
