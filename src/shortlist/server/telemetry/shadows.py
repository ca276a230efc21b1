"""Scores answered requests again with a version on trial. Nothing of it reaches the caller."""

import asyncio
from dataclasses import replace

from shortlist.errors import OverloadedError
from shortlist.inputs.request import Request
from shortlist.results import Scores
from shortlist.server.admission.scheduler import Scheduler
from shortlist.server.extras import LiveInputs
from shortlist.server.repository.catalog import Catalog, Version
from shortlist.server.telemetry import logs
from shortlist.server.telemetry.agreement import compare
from shortlist.server.telemetry.meters import SHADOW_FAILED, SHADOW_SKIPPED

_INLINE_SCORES = 1000
"""More are compared on a thread, so that callers do not wait behind the sorting."""


class Shadows:
    def __init__(self, scheduler: Scheduler, live: LiveInputs | None) -> None:
        self._scheduler, self._live = scheduler, live
        self._tasks: set[asyncio.Task[None]] = set()

    def offer(self, catalog: Catalog, model: str, request: Request, served: Scores) -> None:
        route = catalog.routes[model]
        split = route.routing.shadow
        if split is not None and split.takes(f"{model}/shadow", request.user):
            version = route.find(split.version)
            task = asyncio.create_task(self._score(catalog, version, request, served))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _score(
        self, catalog: Catalog, version: Version, request: Request, served: Scores
    ) -> None:
        counts, request = version.meter.slots, replace(request, deadline=None)
        try:
            scorer = catalog.scorer(version)
            if self._live is not None:
                request, _ = await self._live.fill(request, scorer)
            scores, _, _ = await self._scheduler.spare(scorer, request, version.costs)
            if scores.values.size <= _INLINE_SCORES:
                agreement = compare(scores, served)
            else:
                agreement = await asyncio.to_thread(compare, scores, served)
        except OverloadedError:
            counts[SHADOW_SKIPPED] += 1
        except Exception as error:
            if not counts[SHADOW_FAILED]:
                model, name = version.model, version.name
                logs.warning("shadow_failed", model=model, version=name, reason=str(error))
            counts[SHADOW_FAILED] += 1
        else:
            version.meter.shadowed(agreement)
