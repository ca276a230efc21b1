"""Runs slow work on versions in threads, and tries it again if it failed for a passing reason."""

import math
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from shortlist.errors import ShortlistError
from shortlist.server.repository.compiling import may_pass
from shortlist.server.repository.plan import Source
from shortlist.server.telemetry import logs

T = TypeVar("T")

_URGENT_AT_ONCE = 2
_LONGEST_PAUSE_SECONDS = 4.0
_PAUSE_PER_SECOND_TRIED = 3


@dataclass(eq=False)
class BackgroundJob(Generic[T]):
    result: T | None = None
    reason: str = ""
    """Why the last try failed. It stays while the next one runs."""
    running: bool = False
    urgent: bool = False
    unwanted: threading.Event = field(default_factory=threading.Event)
    """Long work may give up once this is set."""
    due: float = 0.0
    """When to try next, by `time.monotonic`."""
    pause: float = 0.25
    ended: float = math.inf
    took: float = 0.0


class Jobs(Generic[T]):
    """At most one job for each source. One thread drives them, and any may `get` one."""

    def __init__(self, ended: threading.Event) -> None:
        self._ended = ended
        self._jobs: dict[Source, BackgroundJob[T]] = {}

    def get(self, source: Source) -> BackgroundJob[T]:
        return self._jobs.get(source) or BackgroundJob()

    def is_due(self, source: Source) -> bool:
        job = self._jobs.get(source)
        return job is None or (not job.running and job.due <= time.monotonic())

    def start(
        self, source: Source, work: Callable[[BackgroundJob[T]], T], most: int, urgent: bool
    ) -> None:
        """Unless `most` are running. Urgent jobs have places of their own."""
        running = sum(job.running and job.urgent == urgent for job in self._jobs.values())
        if running < (max(most, _URGENT_AT_ONCE) if urgent else most):
            job = self._jobs.setdefault(source, BackgroundJob())
            job.running, job.urgent, job.result = True, urgent, None
            job.unwanted.clear()
            threading.Thread(target=self._run, args=(source, job, work), daemon=True).start()

    def try_again(self, source: Source) -> None:
        self.get(source).due = 0.0

    def keep_only(self, sources: Collection[Source]) -> list[T]:
        """Forget the other jobs once they have ended, and return their results."""
        others = {source: job for source, job in self._jobs.items() if source not in sources}
        for job in others.values():
            job.unwanted.set()
        ended = [self._jobs.pop(source) for source, job in others.items() if not job.running]
        return [job.result for job in ended if job.result is not None]

    def on_first_try(self) -> bool:
        """Whether a job is running that has not failed before."""
        return any(job.running and not job.reason for job in self._jobs.values())

    def _run(
        self, source: Source, job: BackgroundJob[T], work: Callable[[BackgroundJob[T]], T]
    ) -> None:
        start, job.due, passing = time.monotonic(), math.inf, False
        try:
            job.result, job.reason = work(job), ""
        except Exception as error:
            passing = may_pass(error) or job.unwanted.is_set()
            if not passing and not isinstance(error, ShortlistError):
                logs.fault("loading_crashed", model=source.model, version=source.version)
            job.reason = str(error) or repr(error)
        job.ended = time.monotonic()
        job.took = job.ended - start
        if passing:
            job.pause = min(2 * job.pause, _LONGEST_PAUSE_SECONDS)
            job.due = job.ended + max(job.pause, _PAUSE_PER_SECOND_TRIED * job.took)
        job.running = False
        self._ended.set()
