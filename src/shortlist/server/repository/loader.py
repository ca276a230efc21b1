"""Turns the server's copy of a version into one that is fit to serve: verified and warmed."""

import threading
import time
from collections.abc import Callable, Collection
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from shortlist.errors import InputError, ModelError, ShortlistError
from shortlist.inputs.synthetic import synthetic_request
from shortlist.loading import load
from shortlist.pipeline import PIPELINE_FILE, Pipeline, read_pipeline
from shortlist.results import Scorer
from shortlist.runtime.bundle import read_bundle
from shortlist.runtime.model import Model
from shortlist.schema import Description, Input
from shortlist.server.admission.costs import Costs
from shortlist.server.repository.catalog import Catalog, Version
from shortlist.server.repository.copies import NAMES, Copies
from shortlist.server.repository.jobs import BackgroundJob, Jobs
from shortlist.server.repository.plan import Source
from shortlist.server.telemetry import logs
from shortlist.server.telemetry.input_health import WatchedModel, unwatched
from shortlist.server.telemetry.meters import Meter
from shortlist.system.cores import give_way

_WARM_ROWS = (1, 16, 128)
_WARM_SECONDS = 0.005
"""Once a request takes this long, no larger one is made up."""
_AT_ONCE = 2

Members = tuple[tuple[str, str], ...]
"""The models that a pipeline names, each with its version or label."""


@dataclass(frozen=True)
class Hooks:
    """What the rest of the server does to a version before it serves. A call may refuse it."""

    check: Callable[[Scorer], None]
    follow: Callable[[Model], None]
    rule_inputs: tuple[Input, ...]
    """The live features that a pipeline's rules can read."""


class Loader:
    """One worker's loaded versions."""

    def __init__(
        self, copies: Copies, hooks: Hooks, ended: threading.Event, *, watches: bool
    ) -> None:
        """If it `watches`, its models sample their inputs for the metrics."""
        self.jobs = Jobs[Version](ended)
        self.members: dict[Source, Members] = {}
        """Of each pipeline, whether or not it could be loaded."""
        self._copies, self._hooks, self._watches = copies, hooks, watches
        self._tried_with: dict[Source, Catalog] = {}

    def load(self, source: Source, catalog: Catalog, *, served: bool, urgent: bool) -> None:
        """Start on the version, if that is due and its copy is there.

        Unless it is `urgent`, the work gives way to serving.
        """
        job = self.jobs.get(source)
        if job.result is not None or job.running:
            return
        if source in self.members and self.is_outdated(source, catalog):
            self.jobs.try_again(source)
        if self.jobs.is_due(source) and (copy := self._copies.find(source)):
            work = partial(self._load, source, copy, catalog, served, not urgent)
            self.jobs.start(source, work, _AT_ONCE, urgent)

    def loaded(self, source: Source) -> Version | None:
        return self.jobs.get(source).result

    def is_outdated(self, pipeline: Source, catalog: Catalog) -> bool:
        """Whether what is served has changed since the pipeline's last failure."""
        return self.jobs.get(pipeline).running or self._tried_with.get(pipeline) is not catalog

    def keep_only(self, sources: Collection[Source]) -> bool:
        """Whether any version was retired. Its memory goes when its last request ends."""
        for source in {*self.members, *self._tried_with}.difference(sources):
            self.members.pop(source, None)
            self._tried_with.pop(source, None)
        retired = self.jobs.keep_only(sources)
        for version in retired:
            version.meter.close()
            self._copies.release(version.source)
            if isinstance(version.content, WatchedModel):
                version.content.unwatch()
        return bool(retired)

    def _load(
        self,
        source: Source,
        copy: Path,
        catalog: Catalog,
        served: bool,
        gently: bool,
        _: BackgroundJob[Version],
    ) -> Version:
        if gently:
            give_way()
        content = self._open(source, copy)
        if isinstance(content, Pipeline):
            self.members[source], self._tried_with[source] = tuple(content.models), catalog
        version = Version(source.model, source.version, source, content, Meter())
        # Other workers go on serving a pipeline whose model has been deleted, so this one does too.
        lenient = served and isinstance(content, Pipeline)
        with suppress(ShortlistError) if lenient else nullcontext():
            scorer = catalog.scorer(version)
            self._hooks.check(scorer)
            with unwatched():
                version.costs = _warm(scorer, catalog.describe(version, max(_WARM_ROWS), 1))
        self._tried_with.pop(source, None)
        self._copies.hold(source)
        if isinstance(content, WatchedModel):
            content.watch(source.model, source.version, source.key)
        return replace(version, meter=Meter(source.model, source.version))

    def _open(self, source: Source, copy: Path) -> Model | Pipeline:
        try:
            if copy.name == PIPELINE_FILE:
                return read_pipeline(copy, self._hooks.rule_inputs)
            names = copy.with_name(NAMES)
            bundle = load(copy, names=names).bundle if names.exists() else read_bundle(copy)
            model = WatchedModel(bundle) if self._watches else Model(bundle)
            model.verify()
        except ModelError as error:
            shown = source.snapshot.path / (copy.name if copy.name == PIPELINE_FILE else "")
            raise ModelError(str(error).replace(str(copy), str(shown))) from error
        self._hooks.follow(model)
        return model


def _warm(scorer: Scorer, description: Description) -> Costs:
    """Run made-up requests, so that no caller pays for a first use, and note what they cost."""
    measured = {}
    for rows in _WARM_ROWS:
        request = synthetic_request(description, rows)
        try:
            scorer.evaluate(request)
        except InputError as error:
            # A schema cannot state every rule that a network's inputs must follow.
            logs.warning("warm_up_refused", model=description.name, reason=str(error))
            break
        start = time.thread_time()
        scorer.evaluate(request)
        measured[rows] = max(time.thread_time() - start, 1e-6)
        if measured[rows] > _WARM_SECONDS:
            break
    return Costs(measured)
