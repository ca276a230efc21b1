"""Decides for one model which versions are loaded, which is the default, and why others are not."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Protocol

from shortlist.errors import ShortlistError
from shortlist.schema import Schema
from shortlist.server.repository.catalog import Catalog, Version
from shortlist.server.repository.input_order import reordering
from shortlist.server.repository.listing import Listing
from shortlist.server.repository.observer import Observer
from shortlist.server.repository.plan import ModelPlan, Source, State, VersionStatus
from shortlist.server.repository.routing import ROUTING_FILE, Routing, in_order
from shortlist.server.triton.config import CONFIG_FILE

COMPARED_AT_START = 5
"""With no version in use to compare with, how many of the highest are checked for their order."""


@dataclass(frozen=True)
class LoadOutcome:
    """Of loading a version. It is under way while there is neither a version nor a reason."""

    version: Version | None = None
    reason: str = ""


class Loads(Protocol):
    """What the policy asks about versions."""

    catalog: Catalog
    provided: Collection[str]

    def outcome(self, source: Source) -> LoadOutcome: ...

    def schema(self, source: Source) -> tuple[Schema | None, bool]:
        """Without loading it. With whether the answer is final."""


class Decision:
    """One look at one model's folder. `before` holds the routing file as it now stands."""

    def __init__(
        self, model: str, before: ModelPlan, listing: Listing, observer: Observer, loads: Loads
    ) -> None:
        self._model, self._before, self._listing = model, before, listing
        self._observer, self._loads = observer, loads
        self._routing = before.routing_file.value or Routing()
        self._triton = before.triton_file.value
        present = in_order({*listing.versions, *filter(self._lingers, before.served)})[::-1]
        self._present = self._triton.allowed(present) if self._triton else present
        self._wanted: dict[str, Source] = {}
        self._loading: dict[str, Source] = {}
        self._reasons: dict[str, str] = {}

    def plan(self, keep: int, needed: Collection[str]) -> ModelPlan:
        """`keep` of the highest versions stay loaded, with those in `needed` by pipelines."""
        before, routing = self._before, self._routing
        files = {ROUTING_FILE: before.routing_file.problem, CONFIG_FILE: before.triton_file.problem}
        self._reasons |= {name: problem for name, problem in files.items() if problem}
        if not (before.routing_file.known and before.triton_file.known):
            return self._completed(before)
        for name in routing.named().difference(self._present):
            self._reasons[name] = f"{ROUTING_FILE} names this version, but its folder is not there"
        pinned = self._get(routing.version(routing.default)) if routing.default else None
        urgent = next(iter(self._loading.values()), None)
        served = self._highest(max(keep, self._triton.keep if self._triton else 0))
        default = self._default([pinned] if routing.default else self._unpinned())
        if default is None and before.default not in self._present:
            urgent = urgent or next(iter(self._loading.values()), None)
        named = {*routing.named(), *(routing.version(name) for name in needed)}
        served |= {name: source for name in sorted(named) if (source := self._get(name))}
        if default is None and before.default:
            default = before.served[before.default]
        if default is None:
            return self._completed(before)
        served[default.version] = default
        # A label stays where it was until the version that it moves to is loaded.
        labels = {
            label: before.routing.labels[label]
            for label, name in routing.labels.items()
            if name not in served and before.routing.labels.get(label) in before.served
        }
        served = {name: before.served[name] for name in labels.values()} | served
        routing = routing.limited_to(served, labels)
        return self._completed(
            replace(before, routing=routing, default=default.version, served=served, urgent=urgent)
        )

    def _completed(self, plan: ModelPlan) -> ModelPlan:
        wanted = tuple(s for s in self._wanted.values() if s not in plan.served.values())
        status = tuple(self._status(plan))
        return replace(plan, wanted=wanted, status=status, loading=bool(self._loading))

    def _lingers(self, name: str) -> bool:
        """Whether a version counts although its folder is gone. An empty folder removes none."""
        versions = self._listing.versions
        return name in versions or not versions or not self._observer.removed(self._model, name)

    def _source(self, name: str) -> Source:
        path, file = self._listing.versions[name], self._triton.file if self._triton else ""
        file = file if file and os.access(path / file, os.F_OK) else ""
        return Source(self._model, name, self._observer.snapshot(path), file)

    def _get(self, name: str, *, start: bool = True) -> Source | None:
        """The folder's content if that is good, or else what was loaded from it before."""
        served = self._before.served.get(name)
        if name not in self._present:
            return None
        if name not in self._listing.versions:
            return served
        source = self._source(name)
        if source == served or not (start or served or source in self._before.wanted):
            return served
        if source not in self._before.wanted and not self._observer.settled(source.snapshot):
            return served
        self._wanted[name], outcome = source, self._loads.outcome(source)
        if outcome.version is None:
            if outcome.reason:
                self._reasons[name] = outcome.reason
            else:
                self._loading[name] = source
            return served
        if served and (change := self._reordering(served, source)):
            self._reasons[name] = f"{change}; publish it as a new version, or restart the server"
            return served
        return source

    def _highest(self, keep: float) -> dict[str, Source]:
        found: dict[str, Source] = {}
        coming = 0
        for name in self._present:
            if len(found) == keep:
                break
            if source := self._get(name, start=len(found) + coming < keep):
                found[name] = source
            else:
                coming += name in self._loading
        return found

    def _unpinned(self) -> Iterator[Source | None]:
        """The candidates for the default, best first. A new model waits for its highest."""
        before, waiting = self._before, False
        if before.routing_file.problem:
            return  # The file may be meant to keep a new version back.
        for name in self._routing.defaults(self._present):
            yield self._get(name, start=not waiting)
            waiting |= name in self._loading
            if waiting and not before.default:
                return

    def _default(self, candidates: Iterable[Source | None]) -> Source | None:
        before = self._before
        reference = before.served.get(before.default)
        for source in filter(None, candidates):
            if source == reference:
                return source
            if reference is None and not self._routing.default:
                reference, final = self._established()
                if not final:
                    self._loading[source.version] = source
                    return None
            version = self._loads.outcome(source).version
            objection = self._objection(source, reference) or (
                version and self._loads.catalog.clash(version)
            )
            if not objection:
                return source
            self._reasons[source.version] = objection
            if source.version == before.default:
                break  # It was overwritten, and goes on with its earlier content.
        return None

    def _established(self) -> tuple[Source | None, bool]:
        """The version whose order a server would have now, had it followed the last few."""
        names = self._routing.defaults(self._present)
        sources = [self._source(name) for name in names[:COMPARED_AT_START]][::-1]
        finals = [self._schema(source)[1] for source in sources]
        if not all(finals):
            return None, False
        established = None
        for source in sources:
            if self._schema(source)[0] and not self._objection(source, established):
                established = source
        return established, True

    def _schema(self, source: Source) -> tuple[Schema | None, bool]:
        if source not in (*self._wanted.values(), *self._before.served.values()):
            return self._loads.schema(source)
        outcome = self._loads.outcome(source)
        with suppress(ShortlistError):
            if outcome.version:
                return self._loads.catalog.scorer(outcome.version).schema, True
        return None, bool(outcome.version or outcome.reason)

    def _objection(self, source: Source, reference: Source | None) -> str:
        """Why callers of `reference` would be misread by `source`, unless routing accepts that."""
        if reference is None or source.version in self._routing.named():
            return ""
        change = self._reordering(reference, source)
        return change and f"{change}; to confirm it, name it in {ROUTING_FILE}"

    def _reordering(self, reference: Source, source: Source) -> str:
        old, new = self._schema(reference)[0], self._schema(source)[0]
        change = reordering(old, new, self._loads.provided) if old and new else ""
        return change and (
            f"{change} than in version {reference.version}, so a caller that goes by position "
            "would get wrong scores"
        )

    def _status(self, plan: ModelPlan) -> Iterator[VersionStatus]:
        states: dict[str, State] = dict.fromkeys(self._loading, "loading")
        states |= dict.fromkeys(self._reasons, "failed")
        states |= dict.fromkeys(plan.served, "ready")
        if plan.default:
            states[plan.default] = "serving"
        if plan.routing.canary:
            states[plan.routing.version(plan.routing.canary.version)] = "serving"
        for name in in_order(states):
            own = tuple(label for label, version in plan.routing.labels.items() if version == name)
            yield VersionStatus(self._model, name, states[name], self._reasons.get(name, ""), own)
