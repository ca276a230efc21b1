"""Looks at the repository, and writes the plan that follows from it. Only the leader runs this."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from shortlist.errors import InputError, ModelError
from shortlist.pipeline import PIPELINE_FILE
from shortlist.schema import Schema
from shortlist.server.repository.catalog import Catalog
from shortlist.server.repository.copies import Copies
from shortlist.server.repository.listing import Listing, Snapshot, is_lone_model, loose_models, scan
from shortlist.server.repository.loader import Loader
from shortlist.server.repository.observer import LastGood, Observer
from shortlist.server.repository.plan import ModelPlan, Plan, Source, WorkerReport
from shortlist.server.repository.policy import Decision, LoadOutcome
from shortlist.server.repository.routing import ROUTING_FILE, read_routing
from shortlist.server.settings import Settings
from shortlist.server.telemetry import logs
from shortlist.server.triton.config import CONFIG_FILE, read_config
from shortlist.system.cores import usable_cores

T = TypeVar("T")

_SETTLE_SECONDS = 0.2
_PATIENCE_SECONDS = 10.0
"""With a worker that neither loads a version nor fails to, beyond thrice the leader's own time."""


class Planner:
    """`publish` shares a plan with all workers, and returns this worker's catalog under it."""

    def __init__(
        self,
        settings: Settings,
        copies: Copies,
        loader: Loader,
        provided: Collection[str],
        publish: Callable[[Plan], Catalog],
    ) -> None:
        self.catalog, self.provided = Catalog({}), provided
        self.inspected: set[Source] = set()
        """The versions whose schemas the last look asked for."""
        settle = min(_SETTLE_SECONDS, settings.poll_seconds / 2)
        self.observer = Observer(settle, settings.removal_delay)
        self._settings, self._copies, self._loader = settings, copies, loader
        self._publish = publish
        self._plan, self._trouble = Plan(), ""
        self._members = dict(loader.members)
        self._reports: list[WorkerReport] = []

    def look(self, plan: Plan, reports: list[WorkerReport]) -> None:
        self._reports, self._members, self.inspected = reports, dict(self._loader.members), set()
        self._adopt(plan)
        self.observer.look_again(trusting=not plan.started)
        listings = self._scan()
        served = [listings.get(name) for name, model in plan.models.items() if model.default]
        if not any(served) or any(listing and not listing.versions for listing in served):
            self.observer.await_refill(self._settings.path)
        if any(listing.versions for listing in listings.values()):
            gone = filter(self.observer.removed, plan.models.keys() - listings.keys())
            for name in list(gone):
                self._change(name, None)
        needed = defaultdict(set)
        for members in self._members.values():
            for model, version in members:
                needed[model].add(version)
        listings = dict.fromkeys(self._plan.models, Listing()) | listings
        for name in sorted(listings, key=lambda name: _has_pipeline(listings[name])):
            listing = listings[name]
            before = self._read_files(name, listing)
            decision = Decision(name, before, listing, self.observer, self)
            self._change(name, decision.plan(self._settings.keep_versions, needed[name]))
        self._finish()

    def start_over(self, plan: Plan, missing: list[Source]) -> None:
        """Plan afresh for each model with a version that no worker, copy or folder still has."""
        for source in missing:
            if (
                self._copies.failure(source)
                and Snapshot.of(source.snapshot.path) != source.snapshot
            ):
                logs.warning("version_lost", model=source.model, version=source.version)
                blank = ModelPlan(plan.models[source.model].routing_file)
                models = {**plan.models, source.model: blank}
                plan = Plan(models, started=False, withheld=plan.withheld | {source.model})
        self._adopt(plan)

    def outcome(self, source: Source) -> LoadOutcome:
        """A version counts as loaded once every worker has it, so that all can switch at once."""
        job, is_pipeline = self._loader.jobs.get(source), source in self._loader.members
        if job.result is None:
            reason = job.reason or self._copies.failure(source)
            return LoadOutcome(None, "" if is_pipeline and self._awaits_models(source) else reason)
        if source not in self._model(source.model).served.values():
            patient = time.monotonic() < job.ended + 3 * job.took + _PATIENCE_SECONDS
            for report in self._reports:
                if source.key in report.failed and not is_pipeline:
                    return LoadOutcome(None, report.failed[source.key])
                if source.key not in report.loaded and patient:
                    return LoadOutcome()
        return LoadOutcome(job.result)

    def schema(self, source: Source) -> tuple[Schema | None, bool]:
        self.inspected.add(source)
        job = self._copies.schema(source, usable_cores())
        return job.result, bool(job.result or job.reason)

    def _awaits_models(self, pipeline: Source) -> bool:
        """Whether a pipeline that has not failed before may only have come ahead of its models."""
        status = self._model(pipeline.model).status
        if any(entry.version == pipeline.version and entry.reason for entry in status):
            return False
        if pipeline not in self._members or self._loader.is_outdated(pipeline, self.catalog):
            return True
        names = {name for name, _ in self._members[pipeline]} - {pipeline.model}
        return any(self._model(name).loading for name in names)

    def _model(self, name: str) -> ModelPlan:
        return self._plan.models.get(name) or ModelPlan()

    def _scan(self) -> dict[str, Listing]:
        """Nothing, if the folder cannot be read: its storage may only be away for a moment."""
        path, log = self._settings.path, self._settings.request_log
        try:
            listings = scan(path)
        except (OSError, ModelError) as error:
            reason = str(error)
            if isinstance(error, OSError):
                reason = f"cannot read {error.filename}: {error.strerror}"
            if not self._plan.started:
                raise ModelError(reason) from None
            self._note("repository_unreadable", reason=reason)
            return {}
        if self._settings.names and not (self._plan.started or is_lone_model(path)):
            raise InputError(
                "--names is for a lone model; put a names.txt beside each model's file"
            )
        # A request log inside the repository has the look of a model, but is none.
        if log is not None and log.resolve().parent == path.resolve():
            listings.pop(log.resolve().name, None)
        if any(listing.versions for listing in listings.values()):
            self._trouble = ""
        elif self._plan.started:
            self._note("repository_empty", path=path)
        return listings

    def _note(self, event: str, **fields: object) -> None:
        if event != self._trouble:
            logs.warning(event, **fields)
        self._trouble = event

    def _read_files(self, model: str, listing: Listing) -> ModelPlan:
        """The model's plan with its files as they now stand. An empty folder removes none."""
        before, observer = self._model(model), self.observer

        def follow(last: LastGood[T], name: str, read: Callable[[Path], T]) -> LastGood[T]:
            if name in listing.files:
                return observer.follow(last, listing.files[name], read)
            gone = not last.snapshot or (listing.versions and observer.removed(model, name))
            return LastGood(known=True) if gone else last

        routing = follow(before.routing_file, ROUTING_FILE, read_routing)
        # Losing the pin undoes a rollback, and a file that is cut short can look like that.
        pin, new = before.routing_file.value, routing.value
        if pin and pin.default and new and not new.default and not observer.removed(model, "/pin"):
            routing = before.routing_file
        triton = follow(before.triton_file, CONFIG_FILE, read_config)
        return replace(before, routing_file=routing, triton_file=triton)

    def _change(self, name: str, after: ModelPlan | None) -> None:
        before = self._plan.models.get(name)
        if after != before:
            models = {key: plan for key, plan in self._plan.models.items() if key != name}
            self._adopt(replace(self._plan, models=models | ({name: after} if after else {})))
            _log_changes(name, before or ModelPlan(), after or ModelPlan())

    def _adopt(self, plan: Plan) -> None:
        self._plan, self.catalog = plan, self._publish(plan)

    def _finish(self) -> None:
        plan = self._plan
        unserved = {name for name, m in plan.models.items() if m.status and not m.default}
        withheld = plan.withheld & unserved
        if not plan.started:
            if plan.loading:
                return
            if not plan.served():
                _refuse_unless_empty(plan, self._settings.path)
            withheld |= {name for name, model in plan.models.items() if model.withheld}
        self._adopt(Plan(plan.models, started=True, withheld=withheld))


def _refuse_unless_empty(plan: Plan, path: Path) -> None:
    """A server may start on an empty repository, but not on one where nothing loads."""
    if reasons := [status.reason for status in plan.status() if status.reason]:
        raise ModelError(reasons[-1])
    if stray := loose_models(path):
        raise ModelError(
            f"expected a bundle, or a repository laid out as NAME/VERSION/, but found "
            f"{stray[0]}; serve that itself, or move it into such a folder"
        )


def _log_changes(model: str, before: ModelPlan, after: ModelPlan) -> None:
    for name, source in after.served.items():
        if before.served.get(name) != source:
            logs.info("version_loaded", model=model, version=name)
    if after.default and after.served[after.default] != before.served.get(before.default):
        logs.info("version_serving", model=model, version=after.default)
    for name in before.served.keys() - after.served.keys():
        logs.info("version_retired", model=model, version=name)
    known = {(status.version, status.reason) for status in before.status}
    for status in after.status:
        if status.reason and (status.version, status.reason) not in known:
            logs.warning(
                "version_failed", model=model, version=status.version, reason=status.reason
            )


def _has_pipeline(listing: Listing) -> bool:
    return any(os.access(folder / PIPELINE_FILE, os.F_OK) for folder in listing.versions.values())
