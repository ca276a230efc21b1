"""Watches the served path from a thread of its own, and publishes a catalog of what is good."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Collection

from shortlist.errors import ModelError
from shortlist.pipeline import PIPELINE_FILE
from shortlist.results import Scorer
from shortlist.server.process import tuning
from shortlist.server.process.workspace import Workspace
from shortlist.server.repository.catalog import Catalog, VersionStatus
from shortlist.server.repository.listing import Listing, loose_models, scan
from shortlist.server.repository.loader import Loader
from shortlist.server.repository.model_folder import ModelFolder
from shortlist.server.repository.stability import StabilityCheck
from shortlist.server.settings import Settings
from shortlist.server.telemetry import logs
from shortlist.system.allocator import release_memory

_SETTLE_SECONDS = 0.2


class Repository:
    def __init__(self, settings: Settings, loader: Loader) -> None:
        self.catalog = Catalog({})
        self._settings, self._loader = settings, loader
        self._shelves: dict[str, ModelFolder] = {}
        self._missing: set[str] = set()
        self._settler = StabilityCheck()
        self._stopped = threading.Event()

    def open(self) -> None:
        """Load what is there. An empty repository is fine, but not one where nothing loads."""
        path = self._settings.path
        try:
            self._refresh(first=True)
            if self.catalog.routes:
                return
            if reasons := [status.reason for status in self.status() if status.reason]:
                raise ModelError(reasons[-1])
            if stray := loose_models(path):
                raise ModelError(
                    f"expected a bundle, or a repository laid out as NAME/VERSION/, but found "
                    f"{stray[0]}; serve that itself, or move it into such a folder"
                )
        except OSError as error:
            raise ModelError(f"cannot read {error.filename}: {error.strerror}") from None
        logs.warning("repository_empty", path=path)

    @property
    def ready(self) -> bool:
        """Whether this server should get calls."""
        return bool(self.catalog.routes)

    def watch(self) -> None:
        threading.Thread(target=self._watch, name="repository", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def status(self) -> list[VersionStatus]:
        return [status for shelf in list(self._shelves.values()) for status in shelf.status()]

    def _watch(self) -> None:
        tuning.give_way()
        poll, trouble = self._settings.poll_seconds, ""
        while not self._stopped.wait(min(poll, _SETTLE_SECONDS) if self._unsettled() else poll):
            try:
                self._refresh(first=False)
                trouble = ""
            except Exception as error:
                # What is loaded keeps serving: the storage may only be away for a moment.
                if trouble != (trouble := repr(error)):
                    logs.warning("repository_unreadable", reason=str(error))

    def _unsettled(self) -> bool:
        return bool(self._missing) or self._settler.waiting

    def _refresh(self, *, first: bool) -> None:
        listings, before = self._scan(), self.catalog
        self._settler.look_again(trusting=first)
        missing = self._shelves.keys() - listings.keys()
        for name in missing & self._missing:
            self._shelves.pop(name).close()
        self._missing = missing - self._missing
        self._publish()
        order = sorted(listings, key=lambda name: _has_pipeline(listings[name]))
        # A new pipeline can call for versions that are not loaded, and is then tried again.
        for _ in range(2):
            needed = self._needed()
            for name in order:
                self._update(name, listings[name], needed.get(name, set()), first)
            if self._needed() == needed:
                break
        if self.catalog is not before:
            del before
            release_memory()

    def _scan(self) -> dict[str, Listing]:
        """A request log inside the repository has the look of a model, but is none."""
        path, log = self._settings.path, self._settings.request_log
        listings = scan(path)
        if log is not None and log.resolve().parent == path.resolve():
            listings.pop(log.resolve().name, None)
        return listings

    def _update(self, name: str, listing: Listing, needed: set[str], first: bool) -> None:
        if name not in self._shelves:
            keep = self._settings.keep_versions
            self._shelves[name] = ModelFolder(name, self._loader, self._settler, keep)
        self._shelves[name].update(listing, needed, self.catalog, first=first)
        self._publish()

    def _needed(self) -> dict[str, set[str]]:
        needed = defaultdict(set)
        for shelf in self._shelves.values():
            for model, version in shelf.members():
                needed[model].add(version)
        return needed

    def _publish(self) -> None:
        routes = {name: shelf.route for name, shelf in self._shelves.items() if shelf.route}
        if routes != self.catalog.routes:
            self.catalog = Catalog(routes)
            for shelf in self._shelves.values():
                shelf.retry_pipelines()


def open_repository(
    settings: Settings,
    work: Workspace,
    check: Callable[[Scorer], None] = lambda _: None,
    provided: Collection[str] = (),
) -> Repository:
    """Load what is there, before the worker listens.

    `check` is called on each version before it serves, and refuses it by raising. `provided` names
    the inputs that live features fill.
    """
    repository = Repository(settings, Loader(None, work / "compiled", check))
    repository.open()
    return repository


def _has_pipeline(listing: Listing) -> bool:
    return any(os.access(folder / PIPELINE_FILE, os.F_OK) for folder in listing.versions.values())
