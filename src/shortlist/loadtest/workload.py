"""Turns what the user asked for into messages for a served model."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from shortlist.errors import InputError
from shortlist.inputs.request import Call, Request
from shortlist.inputs.synthetic import synthetic_request
from shortlist.loadtest.load import check_range
from shortlist.loadtest.traffic import Traffic, prepare
from shortlist.schema import Description
from shortlist.wire import RANKER

SYNTHETIC_REQUESTS = 256
SYNTHETIC_BYTES = 16 << 20
MAX_VALUES = 1 << 26
"""In one made-up request."""
REPLAY_BYTES = 256 << 20


@dataclass(frozen=True)
class Workload:
    model: str
    version: str = ""
    candidates: int = 100
    seed: int = 0
    top_k: int | None = None
    """If set, calls go to Rank instead of Score."""
    output: str | None = None
    replay: Path | None = None
    group: str | None = None

    def __post_init__(self) -> None:
        check_range("number of candidates", self.candidates, 1, 1_000_000)
        check_range("seed", self.seed, 0, 2**32)
        if self.group is not None and self.replay is None:
            raise InputError("--group names a column of the file to replay; give --replay too")
        if self.output is not None and self.top_k is None:
            raise InputError("--output names the output to rank by; give --top-k too")

    @property
    def method(self) -> str:
        return f"/{RANKER}/{'Score' if self.top_k is None else 'Rank'}"

    def traffic(self, description: Description) -> tuple[Traffic, str]:
        """The messages, and what they are in words."""
        if self.replay is None:
            traffic = prepare(self._calls(self._synthetic(description)), SYNTHETIC_BYTES)
            source = "made-up requests"
        else:
            from shortlist.loadtest.replay import replay

            calls = self._calls(replay(self.replay, description, self.group, self.candidates))
            traffic = prepare(calls, REPLAY_BYTES)
            source = f"requests from {'the start of ' if next(calls, None) else ''}{self.replay}"
        low, high = min(traffic.documents), max(traffic.documents)
        size = f"{low:,}" if low == high else f"{low:,} to {high:,}"
        return traffic, f"{len(traffic.messages):,} {source}, each of {size} candidates"

    def _calls(self, requests: Iterator[Request]) -> Iterator[Call]:
        return (Call(self.model, r, self.version, self.top_k, self.output) for r in requests)

    def _synthetic(self, description: Description) -> Iterator[Request]:
        width = sum(abs(spec.width) for spec in description.schema.scoped("candidate"))
        check_range("number of candidates", self.candidates, 1, MAX_VALUES // max(width, 1))
        first = self.seed * SYNTHETIC_REQUESTS
        for seed in range(first, first + SYNTHETIC_REQUESTS):
            yield synthetic_request(description, self.candidates, seed)
