"""What every face calls: it picks a version, admits the request, scores it and accounts for it."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from time import monotonic
from typing import TypeVar

from shortlist.inputs.request import Call
from shortlist.results import Ranking, Scorer, Scores, rank
from shortlist.runtime.model import Model
from shortlist.schema import Description
from shortlist.server.admission.scheduler import Scheduler
from shortlist.server.extras import Extras
from shortlist.server.repository.catalog import VersionStatus
from shortlist.server.repository.routing import in_order
from shortlist.server.repository.watcher import Repository
from shortlist.server.settings import Settings
from shortlist.server.telemetry import counters, logs
from shortlist.server.telemetry.counters import ANSWERED, OK, Counters, count_scored
from shortlist.server.telemetry.shadows import Shadows

T = TypeVar("T", Scores, Ranking)

_SAMPLE_ITEMS, _SAMPLE_USERS = 10_000, 1_000


class Core:
    """Make and call it on the event loop."""

    def __init__(
        self, settings: Settings, repository: Repository, counts: Counters, extras: Extras
    ) -> None:
        self.settings = settings
        self.stopping = False
        self.tracer = extras.tracer
        self._repository, self._live, self._log = repository, extras.live, extras.log
        self._unrouted, _ = counts.open("model", "")
        self._scheduler = Scheduler(settings, counts.open_process("worker"))
        self._shadows = Shadows(self._scheduler, extras.live)

    @property
    def ready(self) -> bool:
        """Whether a load balancer should send calls here."""
        return not self.stopping

    def score(self, call: Call) -> Awaitable[Scores]:
        """Scores in input order. An id with no profile is an error."""
        return self._answer(call, _whole)

    def rank(self, call: Call) -> Awaitable[Ranking]:
        return self._answer(call, _ranked)

    def reject(self, error: BaseException) -> None:
        """Count a request that was refused before it became a call."""
        self._refuse(self._unrouted, error)

    def describe(self, model: str, version: str = "", *, ids: bool = False) -> Description:
        """What a caller has to send, which leaves out what live features fill."""
        catalog = self._repository.catalog
        chosen = catalog.usual(model, version)
        described = (
            catalog.describe(chosen, _SAMPLE_ITEMS, _SAMPLE_USERS)
            if ids
            else Description(chosen.model, chosen.name, catalog.scorer(chosen).schema)
        )
        if self._live is None:
            return described
        inputs = tuple(i for i in described.schema.inputs if i.name not in self._live.provides)
        return replace(described, schema=replace(described.schema, inputs=inputs))

    def scorer(self, model: str, version: str = "") -> Scorer:
        catalog = self._repository.catalog
        return catalog.scorer(catalog.usual(model, version))

    def serves(self, model: str) -> bool:
        return model in self._repository.catalog.routes

    def versions(self, model: str) -> list[str]:
        return in_order(self._repository.catalog.route(model).versions)

    def status(self) -> list[VersionStatus]:
        return self._repository.status()

    async def _answer(self, call: Call, finish: Callable[[Call, Scores], T]) -> T:
        arrived, request, catalog = monotonic(), call.request, self._repository.catalog
        counts = self._unrouted
        flags: tuple[str, ...] = ()
        try:
            version = catalog.choose(call.model, call.version, request.user)
            counts, content = version.model_counts, version.content
            scorer = content if isinstance(content, Model) else catalog.bind(content, request.user)
            if self._live is not None:
                request, flags = await self._live.fill(request, scorer)
            outcome = self._scheduler.run_now(scorer, request, version.costs)
            if outcome is None:
                degrades = scorer is not content
                outcome = await self._scheduler.queue(scorer, request, version.costs, degrades)
            scores, start, end = outcome
            scores.versions = {version.model: version.name, **scores.versions}
            scores.flags += flags
            count_scored(counts, request.rows, start - arrived, end - start)
            answer = finish(call, scores)
        except BaseException as error:
            self._refuse(counts, error)
            if self.tracer is not None:
                self.tracer.refused(call, arrived, error)
            raise
        counts[OK] += 1
        version.counts[ANSWERED] += 1
        if scores.fresh or scores.unknown or scores.flags:
            counts[counters.FRESH] += scores.fresh
            counts[counters.UNKNOWN] += scores.unknown
            counts[counters.FLAGGED] += bool(scores.flags)
        if self._log is not None:
            self._log.offer(call, request, scores, scorer.schema)
        if self.tracer is not None:
            self.tracer.answered(call, scores, arrived, start, end)
        if catalog.routes[version.model].routing.shadow and not call.version:
            self._shadows.offer(catalog, version.model, call.request, scores)
        return answer

    def _refuse(self, counts: "memoryview[float]", error: BaseException) -> None:
        status = counters.status_of(error)
        counts[counters.STATUSES.index(status)] += 1
        logs.debug("call_refused", status=status, reason=str(error))


def _whole(call: Call, scores: Scores) -> Scores:
    scores.whole(call.request.ids)
    return scores


def _ranked(call: Call, scores: Scores) -> Ranking:
    return rank(scores, call.request.ids, call.top_k, call.output)
