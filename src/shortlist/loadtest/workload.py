"""Turns what the user asked for into messages for a served model."""

from dataclasses import dataclass, replace

from shortlist.errors import InputError
from shortlist.inputs.request import Call, Request
from shortlist.inputs.synthetic import synthetic_request
from shortlist.loadtest.load import check_range
from shortlist.loadtest.replay import Replay
from shortlist.loadtest.traffic import Traffic, prepare
from shortlist.schema import Description
from shortlist.wire import RANKER

SYNTHETIC_REQUESTS = 256
SYNTHETIC_VALUES = 1 << 22
"""Large requests are fewer, so that together they hold about this many values."""
MAX_VALUES = 1 << 26
"""In one made-up request."""


@dataclass(frozen=True)
class Workload:
    model: str
    version: str = ""
    candidates: int = 100
    seed: int = 0
    top_k: int | None = None
    """If set, calls go to Rank instead of Score."""
    output: str | None = None
    replay: Replay | None = None
    ids: int = 0
    """Where the model stores no profiles, ids are made up below this, for its live features."""

    def __post_init__(self) -> None:
        check_range("number of candidates", self.candidates, 1, 1_000_000)
        check_range("number of ids", self.ids, 0, 1_000_000)
        check_range("seed", self.seed, 0, 2**32)
        if self.output is not None and self.top_k is None:
            raise InputError("--output names the output to rank by; give --top-k too")

    @property
    def method(self) -> str:
        return f"/{RANKER}/{'Score' if self.top_k is None else 'Rank'}"

    def traffic(self, description: Description) -> tuple[Traffic, str]:
        """The messages, and what they are in words."""
        if self.replay is None:
            requests, source = self._synthetic(description), "made-up requests"
        else:
            requests, whole = self.replay.requests(description.schema, self.candidates)
            source = f"requests from {'' if whole else 'the start of '}{self.replay.path}"
        calls = [Call(self.model, r, self.version, self.top_k, self.output) for r in requests]
        traffic = prepare(calls)
        low, high = min(traffic.documents), max(traffic.documents)
        size = f"{low:,}" if low == high else f"{low:,} to {high:,}"
        return traffic, f"{len(calls):,} {source}, each of {size} candidates"

    def _synthetic(self, description: Description) -> list[Request]:
        width = 1 + sum(abs(spec.width) for spec in description.schema.scoped("candidate"))
        check_range("number of candidates", self.candidates, 1, MAX_VALUES // width)
        count = min(max(SYNTHETIC_VALUES // (self.candidates * width), 1), SYNTHETIC_REQUESTS)
        made_up = tuple(range(self.ids))
        description = replace(
            description,
            item_ids=description.item_ids if description.schema.item_key else made_up,
            user_ids=description.user_ids if description.schema.user_key else made_up,
        )
        first = self.seed * SYNTHETIC_REQUESTS
        return [synthetic_request(description, self.candidates, first + n) for n in range(count)]
