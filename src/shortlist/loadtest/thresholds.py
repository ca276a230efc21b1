"""What a run must achieve to pass."""

from dataclasses import astuple, dataclass

from shortlist.errors import InputError
from shortlist.loadtest.summary import Summary


@dataclass(frozen=True)
class Check:
    name: str
    bound: str
    """"at most" or "at least"."""
    limit: float
    measured: float | None
    passed: bool


@dataclass(frozen=True)
class Thresholds:
    max_p50: float | None = None
    max_p99: float | None = None
    max_p999: float | None = None
    min_rate: float | None = None
    min_documents_per_cpu_second: float | None = None
    max_error_percent: float | None = None
    """Taken as 0 once another threshold is set, or a server could pass by refusing its work."""

    def __post_init__(self) -> None:
        for limit in astuple(self):
            if limit is not None and not 0 <= limit < float("inf"):
                raise InputError(f"expected each threshold as a number from 0, found {limit:g}")

    def check(self, summary: Summary) -> list[Check]:
        if self == Thresholds():
            return []
        latency = summary.latency_ms
        ceilings = {
            "p50 in ms": (self.max_p50, latency.get("p50")),
            "p99 in ms": (self.max_p99, latency.get("p99")),
            "p99.9 in ms": (self.max_p999, latency.get("p99.9")),
            "errors in %": (self.max_error_percent or 0, summary.error_percent),
        }
        floors = {
            "requests/s": (self.min_rate, summary.requests_per_second),
            "documents per server CPU-second": (
                self.min_documents_per_cpu_second,
                summary.documents_per_server_cpu_second,
            ),
        }
        return [
            Check(name, bound, limit, value, value is not None and sign * value <= sign * limit)
            for bound, sign, figures in (("at most", 1, ceilings), ("at least", -1, floors))
            for name, (limit, value) in figures.items()
            if limit is not None
        ]
