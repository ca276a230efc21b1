"""How hard to push, and when each request is due."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from shortlist.errors import InputError

MAX_SECONDS = 86_400
MAX_RATE_PER_PROCESS = 100_000
MAX_CONCURRENCY = 4096


@dataclass(frozen=True)
class Load:
    """An open loop if it has a rate, and a closed loop otherwise. Times are in seconds."""

    rate: float | None = None
    """Requests a second, sent on schedule whether or not earlier ones have been answered."""
    poisson: bool = False
    """In an open loop, random gaps as from many independent users, instead of equal ones."""
    concurrency: int = 16
    """In a closed loop, how many callers each send a request as soon as their last is answered."""
    duration: float = 10.0
    warmup: float = 1.0
    deadline: float = 10.0
    """For each request, from when it was due."""
    seed: int = 0

    def __post_init__(self) -> None:
        check_range("duration", self.duration, 0.01, MAX_SECONDS)
        check_range("warm-up", self.warmup, 0, MAX_SECONDS)
        check_range("deadline in milliseconds", self.deadline * 1000, 0.1, 600_000)
        check_range("concurrency", self.concurrency, 1, MAX_CONCURRENCY)
        if self.rate is not None:
            check_range("rate", self.rate, 0.1, 10_000_000)

    def __str__(self) -> str:
        if self.rate is None:
            return f"closed loop of {self.concurrency}"
        return f"{self.rate:,.10g}/s {'Poisson' if self.poisson else 'constant'}"


@dataclass(frozen=True)
class Share:
    """One generator process's part of the whole."""

    index: int
    processes: int

    def of(self, total: int) -> int:
        return len(range(self.index, total, self.processes))


def schedule(load: Load, share: Share) -> Iterator[float]:
    """When this share's requests are due, from the start. Together the shares make the rate."""
    assert load.rate is not None
    rng, due = random.Random(f"{load.seed}/{share.index}"), 0.0
    for number in count(share.index, share.processes):
        if load.poisson:
            due += rng.expovariate(load.rate / share.processes)
        else:
            due = number / load.rate
        if due >= load.duration:
            return
        yield due


def check_range(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise InputError(f"expected the {name} from {low:,} to {high:,}, found {value:g}")
