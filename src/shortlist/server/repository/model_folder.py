"""One model's folder, followed over time: which versions are loaded, and why others are not."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

from shortlist.errors import ShortlistError
from shortlist.pipeline import Pipeline
from shortlist.server.repository.catalog import Catalog, Route, State, Version, VersionStatus
from shortlist.server.repository.listing import Listing, Snapshot
from shortlist.server.repository.loader import Loader
from shortlist.server.repository.routing import ROUTING_FILE, Routing, in_order, read_routing
from shortlist.server.repository.stability import StabilityCheck
from shortlist.server.telemetry import logs

Members = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class _Failure:
    source: Snapshot
    reason: str
    members: Members = ()
    """If it is a pipeline, the models that it names."""
    stale: bool = False
    """Whether to try again, although the source is the same."""


class ModelFolder:
    """Only the repository's thread updates it. Any thread may read `route` and `status`."""

    def __init__(self, model: str, loader: Loader, settler: StabilityCheck, keep: int) -> None:
        self.route: Route | None = None
        self._model, self._loader, self._settler, self._keep = model, loader, settler, keep
        self._routing: Routing | None = None
        self._routing_source: Snapshot | None = None
        self._loaded: dict[str, Version] = {}
        self._failures: dict[str, _Failure] = {}
        self._problems: dict[str, str] = {}
        self._loading: str | None = None

    def update(
        self, listing: Listing, needed: Collection[str], catalog: Catalog, *, first: bool
    ) -> None:
        """Follow the folder. `needed` holds the versions that pipelines name."""
        for name in self._failures.keys() - {ROUTING_FILE, *listing.versions}:
            self._loader.discard(self._failures.pop(name).source)
        self._read_routing(listing.routing)
        routing, problems = self._routing, {}
        if routing is None:
            return

        def good(names: Iterable[str]) -> Iterator[Version]:
            there = (name for name in names if name in listing.versions)
            return filter(None, (self._get(n, listing.versions[n], catalog, first) for n in there))

        default = None
        for version in good(routing.defaults(listing.versions)):
            if clash := catalog.clash(version):
                problems[version.name] = clash
            else:
                default = version
                break
        for name in routing.named() - listing.versions.keys():
            problems[name] = f"{ROUTING_FILE} names this version, but its folder is not there"
        newest = islice(good(in_order(listing.versions)[::-1]), self._keep)
        kept = list(chain(newest, good(routing.named() | set(map(routing.version, needed)))))
        if default is None and self.route is not None:
            default = self.route.default
        self._note(problems)
        self._install(routing, default, kept)

    def _read_routing(self, path: Path | None) -> None:
        """A file that cannot be read leaves the last good one in force."""
        if path is None:
            self._routing = Routing()
            return
        source = self._settler.settled(path)
        if source is None or source == self._routing_source:
            return
        self._routing_source = source
        # The cause of a failure may have passed, and the new routing may call for that version.
        self._failures = {name: replace(f, stale=True) for name, f in self._failures.items()}
        self._failures.pop(ROUTING_FILE, None)
        try:
            self._routing = read_routing(path) if source.stamp else Routing()
        except ShortlistError as error:
            self._fail(ROUTING_FILE, _Failure(source, str(error)))

    def _get(self, name: str, path: Path, catalog: Catalog, first: bool) -> Version | None:
        """The folder's content if that is good, or else what was loaded from it before."""
        source, loaded = self._settler.settled(path), self._loaded.get(name)
        failure = self._failures.get(name)
        if source is None or (loaded and loaded.source == source):
            return loaded
        if failure and failure.source == source and not failure.stale:
            return loaded
        self._loading = name
        members: Members = ()
        try:
            content = self._loader.open(source, urgent=first)
            members = tuple(content.models) if isinstance(content, Pipeline) else ()
            version = self._loader.prepare(self._model, name, source, content, catalog)
        except Exception as error:
            if not isinstance(error, ShortlistError | OSError):
                logs.fault("loading_crashed", model=self._model, version=name)
            self._fail(name, _Failure(source, str(error) or repr(error), members))
            return loaded
        finally:
            self._loading = None
        if loaded is not None:
            self._loader.retire(loaded)
        self._loaded[name] = version
        self._failures.pop(name, None)
        logs.info("version_loaded", model=self._model, version=name)
        return version

    def _fail(self, name: str, failure: _Failure) -> None:
        self._failures[name] = failure
        logs.warning("version_failed", model=self._model, version=name, reason=failure.reason)

    def _note(self, problems: dict[str, str]) -> None:
        for name, reason in problems.items() - self._problems.items():
            logs.warning("version_failed", model=self._model, version=name, reason=reason)
        self._problems = problems

    def _install(self, routing: Routing, default: Version | None, kept: list[Version]) -> None:
        versions = {version.name: version for version in (default, *kept) if version}
        for name in self._loaded.keys() - versions.keys():
            self._loader.retire(self._loaded.pop(name))
            logs.info("version_retired", model=self._model, version=name)
        if default is None:
            return
        if self.route is None or self.route.default is not default:
            logs.info("version_serving", model=self._model, version=default.name)
        self.route = Route(versions, routing.limited_to(versions), default)

    def close(self) -> None:
        self.route = None
        self._install(Routing(), None, [])

    def members(self) -> Members:
        """The models and versions that this folder's pipelines name, loaded or waiting."""
        loaded = (v.content for v in self._loaded.values())
        named = [content.models for content in loaded if isinstance(content, Pipeline)]
        return tuple(chain(*named, *(failure.members for failure in self._failures.values())))

    def retry_pipelines(self) -> None:
        self._failures = {
            name: replace(f, stale=True) if f.members else f for name, f in self._failures.items()
        }

    def status(self) -> Iterator[VersionStatus]:
        route, loading = self.route, self._loading
        reasons = {name: f.reason for name, f in dict(self._failures).items()} | self._problems
        states: dict[str, State] = dict.fromkeys(reasons, "failed")
        if loading is not None:
            states[loading] = "loading"
        labels = route.routing.labels if route else {}
        if route is not None:
            states |= dict.fromkeys(route.versions, "ready")
            states[route.default.name] = "serving"
            if route.routing.canary:
                states[route.find(route.routing.canary.version).name] = "serving"
        for name in in_order(states):
            own = tuple(label for label, version in labels.items() if version == name)
            yield VersionStatus(self._model, name, states[name], reasons.get(name, ""), own)
