"""What happened to each request."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shortlist.inputs.frame import Array
from shortlist.loadtest.targets import Failure

OK = "OK"
EXPIRED = "DEADLINE_EXCEEDED"
NOT_SENT = "NOT_SENT"
"""The deadline passed while the request still waited in the generator."""


class Outcome(NamedTuple):
    status: str
    label: str = ""


class Log:
    """One process's requests in one run, in flat arrays that are cheap to grow and to pickle."""

    def __init__(self) -> None:
        self.due, self.latency, self.lag = array("d"), array("f"), array("f")
        self.documents, self.outcome = array("I"), array("I")
        self.outcomes: dict[tuple[str, str], int] = {}
        self.details: dict[str, str] = {}
        self.seconds = self.cpu_seconds = 0.0

    def add(
        self, due: float, latency: float, lag: float, documents: int, result: str | Failure
    ) -> None:
        """`result` is the reply's label, or why there was no reply."""
        if isinstance(result, str):
            outcome = OK, result
        else:
            outcome = result.status, ""
            self.details.setdefault(result.status, result.details[:500])
        self.due.append(due)
        self.latency.append(latency)
        self.lag.append(lag)
        self.documents.append(documents)
        self.outcome.append(self.outcomes.setdefault(outcome, len(self.outcomes)))


@dataclass(frozen=True)
class Samples:
    """One entry per request, from all processes. Times are in seconds."""

    due: Array
    """From the start of the run."""
    latency: Array
    """From when it was due until it was answered or failed."""
    lag: Array
    """How late it left through the generator's own slowness."""
    documents: Array
    outcome: Array
    """An index into `outcomes`."""
    outcomes: tuple[Outcome, ...]
    details: dict[str, str]
    """The first message that came with each error status."""

    def having(self, *statuses: str) -> Array:
        """A mask of the requests that ended in one of these statuses."""
        wanted = np.array([outcome.status in statuses for outcome in self.outcomes], bool)
        return wanted[self.outcome]

    def counts(self) -> dict[Outcome, int]:
        return dict(zip(self.outcomes, np.bincount(self.outcome).tolist(), strict=True))


def merge(logs: Sequence[Log]) -> Samples:
    outcomes = sorted({outcome for log in logs for outcome in log.outcomes})
    codes = [
        np.array([outcomes.index(own) for own in log.outcomes], np.int32)[np.asarray(log.outcome)]
        for log in logs
    ]
    return Samples(
        np.concatenate([log.due for log in logs]),
        np.concatenate([log.latency for log in logs]),
        np.concatenate([log.lag for log in logs]),
        np.concatenate([log.documents for log in logs]),
        np.concatenate(codes),
        tuple(Outcome(*outcome) for outcome in outcomes),
        {status: text for log in logs for status, text in log.details.items()},
    )
