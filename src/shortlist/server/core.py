"""What every face calls: it picks a version, schedules the request's work and accounts for it."""

import itertools
import secrets
from collections.abc import Awaitable, Callable, Set
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any, TypeVar

from shortlist.errors import InputError, TooLargeError
from shortlist.inputs.request import Call, Request
from shortlist.results import Explainer, Ranking, Scorer, Scores, add_contributions, rank_request
from shortlist.runtime.model import Model
from shortlist.schema import Description
from shortlist.server.admission.costs import Costs
from shortlist.server.admission.gate import Gate
from shortlist.server.admission.scheduler import Scheduler
from shortlist.server.extras import Extras
from shortlist.server.repository.catalog import Catalog, VersionStatus
from shortlist.server.repository.routing import in_order
from shortlist.server.repository.watcher import Repository
from shortlist.server.settings import Settings
from shortlist.server.telemetry.meters import Meter
from shortlist.server.telemetry.shadows import Shadows
from shortlist.server.triton.config import TritonConfig

T = TypeVar("T")

INLINE_BYTES = 128 << 10
"""A smaller message is decoded on the loop, whatever it holds."""
_SAMPLE_ITEMS, _SAMPLE_USERS = 10_000, 1_000


def decoding_costs() -> Costs:
    """For `Core.decode`. Each face keeps its own, which start at a millisecond a megabyte."""
    costs = Costs({0: 1e-6})
    costs.longest_on_loop = 0.005  # Decoding holds the interpreter lock, so a thread gains less.
    return costs


class Core:
    """Make and call it on the event loop."""

    def __init__(self, settings: Settings, repository: Repository, extras: Extras) -> None:
        self.settings = settings
        self.stopping = False
        self.tracer = extras.tracer
        self.gate = Gate(settings)
        self._repository, self._live, self._log = repository, extras.live, extras.log
        self._unrouted = Meter()
        self.reject = self._unrouted.refused
        """Count a request that was refused before it became a call."""
        self._scheduler = Scheduler(self.gate)
        self._shadows = Shadows(self._scheduler, extras.live)
        self._id_prefix, self._numbers = secrets.token_hex(8), itertools.count()

    @property
    def ready(self) -> bool:
        """Whether a load balancer should send calls here."""
        return not self.stopping and self._repository.ready

    @property
    def catalog(self) -> Catalog:
        return self._repository.catalog

    def score(self, call: Call) -> Awaitable[Scores]:
        """Scores in input order. An id with no profile is an error."""
        return self._answer(call, False)

    def rank(self, call: Call) -> Awaitable[Ranking]:
        return self._answer(call, True)

    async def decode(self, read: Callable[[], T], size: int, costs: Costs) -> T:
        """Decode a message of `size` bytes, on a thread if such messages have taken long."""
        if size < INLINE_BYTES:
            return read()
        return (await self._scheduler.run(read, size >> 10, costs, None))[0]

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

    def triton_config(self, model: str) -> TritonConfig | None:
        """What the model's config.pbtxt says, if it has one."""
        route = self._repository.catalog.routes.get(model)
        return route.triton if route else None

    def model_names(self) -> Set[str]:
        return self._repository.catalog.routes.keys()

    def versions(self, model: str) -> list[str]:
        return in_order(self._repository.catalog.route(model).versions)

    def status(self) -> list[VersionStatus]:
        return self._repository.status()

    async def _answer(self, call: Call, ranks: bool) -> Any:  # noqa: C901
        """One function, since each call of another would add to every request."""
        arrived, request, catalog = monotonic(), call.request, self._repository.catalog
        if not request.request_id:
            request.request_id = f"{self._id_prefix}-{next(self._numbers)}"
        meter = self._unrouted
        flags: tuple[str, ...] = ()
        try:
            version = catalog.choose(call.model, call.version, request.user)
            meter, content, costs = version.meter, version.content, version.costs
            scorer = content if isinstance(content, Model) else catalog.bind(content, request.user)
            degrades = scorer is not content and scorer.degrades  # type: ignore[attr-defined]
            if not ranks:
                _check_unranked(request)
            elif request.all_items:
                request, flags = await self._retrieve(call, scorer, costs)
            asked = request
            if self._live is not None:
                request, unfilled = await self._live.fill(request, scorer)
                flags += unfilled
            rows = request.rows
            if costs.reads_text is not False:
                rows, costs = _by_text(request, scorer, costs)
            scores, start, end = await self._scheduler.run(
                partial(scorer.evaluate, request), rows, costs, request.deadline, degrades
            )
            if degrades:
                costs.note_fallback(rows, end - start, scores.flags)
            scores.versions = {version.model: version.name, **scores.versions}
            scores.request_id = request.request_id
            if flags:
                scores.flags = tuple(dict.fromkeys(scores.flags + flags))
            answer: Scores | Ranking = scores
            if ranks:
                with_ids = not call.packed or call.request.all_items
                answer = rank_request(scores, request, call.top_k, call.output, with_ids=with_ids)
                if request.explain:
                    await self._explain(answer, scorer, request, version.costs)
            else:
                scores.whole(request.ids)
        except BaseException as error:
            meter.refused(error)
            if self.tracer is not None:
                self.tracer.refused(call, arrived, error)
            raise
        meter.answered(request, scores, start - arrived, end - start)
        if self._log is not None:
            self._log.offer(call, request, scores, scorer.schema)
        if self.tracer is not None:
            self.tracer.answered(call, scores, arrived, start, end)
        if catalog.routes[version.model].routing.shadow and not call.version:
            self._shadows.offer(catalog, version.model, asked, scores)
        return answer

    async def _retrieve(
        self, call: Call, scorer: Any, costs: Costs
    ) -> tuple[Request, tuple[str, ...]]:
        """The caller's request, with the best of all items as its ids."""
        request = call.request
        filled, flags = await self._live.fill(request, scorer) if self._live else (request, ())
        most = self.settings.max_candidates
        count = most + 1 if call.top_k is None else min(call.top_k, most + 1)
        work = partial(scorer.retrieve, filled, count, call.output)
        found, _, _ = await self._scheduler.run(work, count, costs.of_retrieval, request.deadline)
        if count > most and found.rows > most:
            raise TooLargeError(f"all_items returns at most {most} items; give a top_k within that")
        return replace(found, context=request.context), flags

    async def _explain(
        self, ranking: Ranking, scorer: Scorer, request: Request, costs: Costs
    ) -> None:
        if isinstance(scorer, Explainer):
            work = partial(add_contributions, ranking, scorer, request)
            await self._scheduler.run(work, len(ranking), costs.of_explanation, request.deadline)


def _by_text(request: Request, scorer: Scorer, costs: Costs) -> tuple[int, Costs]:
    """The size of a request and its costs: a model of text costs by bytes, and not by rows."""
    if costs.reads_text is None:
        costs.reads_text = any(spec.dtype == "text" for spec in scorer.schema.inputs)
    if not costs.reads_text:
        return request.rows, costs
    own, shared = (
        sum(getattr(column, "nbytes", 0) for column in frame.others.values())
        for frame in (request.candidates, request.context)
    )
    return min(own + (shared + 1) * request.rows, 2**31), costs.of_text


def _check_unranked(request: Request) -> None:
    if request.all_items or request.explain or not (request.exclude is request.pin is None):
        raise InputError(
            "all_items, exclude, pin and explain apply to a ranking; call rank, or leave them out"
        )
