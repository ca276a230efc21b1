"""The report as one HTML page, with no script and nothing to fetch."""

from shortlist.loadtest import charts
from shortlist.loadtest.charts import Chart, Points, chart
from shortlist.loadtest.report import Report, counted, figure, verdict
from shortlist.loadtest.summary import Summary
from shortlist.pages import render_page


def render(report: Report, max_p99: float | None = None) -> str:
    return render_page(
        "shortlist.loadtest",
        {"figure": figure, "counted": counted, "verdict": verdict},
        report=report,
        canvas=charts,
        against_load=_against_load(report.runs, max_p99),
        timelines=[(run, _latency(run, max_p99), _throughput(run)) for run in report.runs],
    )


def _against_load(runs: list[Summary], limit: float | None) -> Chart | None:
    # A closed loop's latency is set by its concurrency, so it is not on the open loops' curve.
    alike = [run for run in runs if run.load.rate] or runs
    alike = sorted(alike, key=_offered)
    lines = {
        name: [(_offered(run), run.latency_ms.get(name)) for run in alike]
        for name in ("p50", "p99", "p99.9")
    }
    return chart(lines, "requests/s offered", "latency in ms", logarithmic=True, limit=limit)


def _offered(run: Summary) -> float:
    return run.load.rate or run.requests / run.seconds


def _latency(run: Summary, limit: float | None) -> Chart | None:
    lines = {
        name: [(window.start, window.latency_ms.get(name)) for window in run.timeline]
        for name in ("p50", "p99", "max")
    }
    return chart(
        lines, "seconds into the run, when due", "latency in ms", logarithmic=True, limit=limit
    )


def _throughput(run: Summary) -> Chart | None:
    lines: dict[str, Points] = {
        "answered": [(w.start, w.answered_per_second) for w in run.timeline]
    }
    if run.errors:
        lines["errors"] = [(w.start, w.errors_per_second) for w in run.timeline]
    return chart(lines, "seconds into the run, when ended", "requests/s")
