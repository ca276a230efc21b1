"""One worker's part in following the repository: it loads the plan, and leads if no other does."""

import os
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress

from shortlist.errors import ModelError
from shortlist.results import Scorer
from shortlist.runtime.model import Model
from shortlist.schema import Input
from shortlist.server.process.workspace import Workspace
from shortlist.server.repository.catalog import Catalog
from shortlist.server.repository.copies import Copies
from shortlist.server.repository.loader import Hooks, Loader
from shortlist.server.repository.plan import Plan, Source, VersionStatus, WorkerReport
from shortlist.server.repository.planner import Planner
from shortlist.server.repository.shared_plan import SharedPlan
from shortlist.server.settings import Settings
from shortlist.server.telemetry import logs
from shortlist.system.allocator import release_memory
from shortlist.system.cores import usable_cores

_TICK_SECONDS = 0.05
_COPIES_AT_ONCE = 2
_STUCK_SECONDS = 30.0
"""How long a restarting worker waits, with nothing to do, for a version that is being served."""


class Repository:
    """One thread follows the folder. Any may read `catalog`, `ready` and `status`."""

    def __init__(
        self, settings: Settings, work: Workspace, hooks: Hooks, provided: Collection[str]
    ) -> None:
        self._settings, self._work, self._shared = settings, work, SharedPlan(work)
        self._ended, self._stopped = threading.Event(), threading.Event()
        self._copies = Copies(work, settings.names, self._ended)
        self._loader = Loader(
            self._copies, hooks, self._ended, watches=not settings.no_input_health
        )
        self._planner = Planner(settings, self._copies, self._loader, provided, self._publish)
        self._catalog, self._adopting = Catalog({}), threading.Lock()
        self._changes, self._adopted = self._shared.plan.changes, -1
        self._missing: list[Source] = []
        self._reports: list[WorkerReport] = []
        self._leads = self._serves = False
        self._next_poll = 0.0

    @property
    def catalog(self) -> Catalog:
        """Once any worker has answered under a new plan, none answers under the old one."""
        return self._catalog if self._changes[0] == self._adopted else self._adopt()

    @property
    def ready(self) -> bool:
        """Whether this worker serves something, and all that callers can expect of it."""
        return bool(self.catalog.routes) and not self._missing and not self._plan().withheld

    def status(self) -> list[VersionStatus]:
        return self._plan().status()

    def open(self) -> None:
        """Load what the other workers serve or, at a server's start, what is in the folder."""
        last_work = time.monotonic()
        while not (self._plan().started and self._adopt() and not self._missing):
            self._step(self._wait())
            working = self._loader.jobs.on_first_try() or self._copies.on_first_try()
            if working or not self._plan().started:
                last_work = time.monotonic()
            elif self._missing and time.monotonic() > last_work + _STUCK_SECONDS:
                raise ModelError(self._why_missing(self._missing[0]))
        self._serves = True
        self._report()

    def watch(self) -> None:
        threading.Thread(target=self._watch, name="repository", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _watch(self) -> None:
        trouble, plan = "", None
        while not self._stopped.is_set():
            ended = self._wait()
            idle = plan is self._plan() and not self._missing and not self._plan().loading
            if idle and not ended and time.monotonic() < self._next_look():
                continue
            try:
                plan = self._plan()
                self._step(ended)
                trouble = ""
            except Exception as error:
                if trouble != (trouble := repr(error)):
                    logs.fault("loading_crashed")
        self._shared.own_report.write(None)

    def _wait(self) -> bool:
        """Whether a job ended meanwhile."""
        ended = self._ended.wait(max(0, min(_TICK_SECONDS, self._next_look() - time.monotonic())))
        if ended:
            self._ended.clear()
        return ended

    def _next_look(self) -> float:
        return min(self._next_poll, self._planner.observer.next_look)

    def _step(self, ended: bool) -> None:
        due, reports = time.monotonic() >= self._next_look(), self._shared.other_reports()
        if due:
            # A change takes one look to be seen and a second to be trusted.
            self._next_poll = time.monotonic() + self._settings.poll_seconds / 2
            with suppress(OSError):  # Making a copy reports it.
                self._work.claim()
        self._adopt()
        if not self._leads and not (self._missing and reports) and self._shared.lead():
            self._leads = due = True
            self._copies.sweep(self._plan().sources())
        if self._leads:
            if due:
                self._copies.notice_losses(self._plan().sources())
            if self._missing:
                self._planner.observer.look_again(trusting=False)
                if not reports:
                    self._planner.start_over(self._plan(), self._missing)
            elif due or ended or reports != self._reports:
                self._reports = reports
                self._planner.look(self._plan(), reports)
        self._carry_out(self._plan())

    def _carry_out(self, plan: Plan) -> None:
        served, sources = set(plan.served()), plan.sources()
        urgent = {model.urgent for model in plan.models.values()}
        models_missing = not all(map(self._copies.is_pipeline, self._missing))
        for source in sources:
            pressing = source in urgent or not self._serves
            if self._leads:
                most = _COPIES_AT_ONCE if self._serves else usable_cores()
                self._copies.make(source, most, urgent=source in urgent, gently=not pressing)
            if models_missing and self._copies.is_pipeline(source):
                continue
            self._loader.load(source, self._catalog, served=source in served, urgent=pressing)
        if self._leads:
            self._copies.keep_only({*sources}, self._planner.inspected)
        in_use = (v.source for r in self._adopt().routes.values() for v in r.versions.values())
        if self._loader.keep_only({*self._plan().sources(), *sources, *in_use}):
            release_memory()
        if self._serves:
            self._report()

    def _report(self) -> None:
        jobs = {source.key: self._loader.jobs.get(source) for source in self._plan().sources()}
        loaded = frozenset(key for key, job in jobs.items() if job.result)
        failed = {key: job.reason for key, job in jobs.items() if job.reason}
        self._shared.own_report.write(WorkerReport(os.getpid(), loaded, failed))

    def _plan(self) -> Plan:
        return self._shared.plan.read()

    def _publish(self, plan: Plan) -> Catalog:
        self._shared.plan.write(plan)
        return self.catalog

    def _adopt(self) -> Catalog:
        with self._adopting:
            changes = self._changes[0]
            self._catalog, self._missing = self._catalog.under(self._plan(), self._loader.loaded)
            self._adopted = changes
            return self._catalog

    def _why_missing(self, source: Source) -> str:
        reason = self._loader.jobs.get(source).reason or self._copies.failure(source)
        reason = reason or f"its copy in {self._work.folder} is gone"
        return f"cannot load {source.model}/{source.version}, which is being served: {reason}"


def open_repository(
    settings: Settings,
    work: Workspace,
    check: Callable[[Scorer], None] = lambda _: None,
    provided: Collection[str] = (),
    follow: Callable[[Model], None] = lambda _: None,
    rule_inputs: tuple[Input, ...] = (),
) -> Repository:
    """Load what is to be served, before the worker listens.

    Args:
        check: Called on each version before it serves. It refuses one by raising.
        provided: The inputs that live features fill.
        follow: Called on each model once it is verified, to apply changes to its profiles.
        rule_inputs: The live features that a pipeline's rules can read.
    """
    repository = Repository(settings, work, Hooks(check, follow, rule_inputs), provided)
    repository.open()
    return repository
