"""A whole load test, and the wording that the terminal and the page share."""

import json
from dataclasses import asdict, dataclass

from shortlist.loadtest.summary import Summary
from shortlist.loadtest.thresholds import Check

FORMAT = 1


@dataclass(frozen=True)
class Report:
    address: str
    model: str
    started: str
    traffic: str
    """What was sent, in words."""
    connections: int
    processes: int
    searched: bool
    highest_rate: float | None
    """What a search found."""
    checks: list[Check]
    headline: int
    """The run that the thresholds judge: that of the highest rate given or found."""
    runs: list[Summary]

    @property
    def result(self) -> Summary:
        return self.runs[self.headline]

    @property
    def passed(self) -> bool:
        return not self.failures()

    def failures(self) -> list[str]:
        if self.searched and self.highest_rate is None:
            return ["no rate held the thresholds"]
        if not self.result.requests_per_second:
            return ["no request was answered"]
        return [verdict(check) for check in self.checks if not check.passed]

    def warnings(self) -> list[str]:
        return [
            f"The generator was the limit at {run.load}: {run.generator_limit}. "
            "Give it more --processes, or cores of its own."
            for run in self.runs
            if run.generator_limit
        ]

    def as_json(self) -> str:
        return (
            json.dumps({"format": FORMAT, "passed": self.passed, **asdict(self)}, indent=1) + "\n"
        )


def verdict(check: Check) -> str:
    return f"{check.name}: {figure(check.measured)}, must be {check.bound} {check.limit:,.10g}"


def figure(value: float | None) -> str:
    """About three digits, and never an exponent."""
    if value is None:
        return "-"
    return f"{value:,.{0 if value >= 100 or not value else 1 if value >= 10 else 2}f}"


def counted(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())
