"""What all of a server's workers are to load and serve, as plain values."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from shortlist.server.repository.listing import Snapshot
from shortlist.server.repository.observer import LastGood
from shortlist.server.repository.routing import Routing
from shortlist.server.triton.config import TritonConfig

State = Literal["serving", "ready", "loading", "failed"]


@dataclass(frozen=True)
class VersionStatus:
    model: str
    version: str
    state: State
    reason: str = ""
    labels: tuple[str, ...] = ()


@dataclass(frozen=True)
class Source:
    """A version's files in the repository, as they were at one moment."""

    model: str
    version: str
    snapshot: Snapshot
    file: str = ""
    """The model's file in the folder, if a Triton configuration picks one."""

    @cached_property
    def key(self) -> str:
        return hashlib.blake2b(repr(self).encode(), digest_size=16).hexdigest()


@dataclass(frozen=True)
class ModelPlan:
    routing_file: LastGood[Routing] = field(default_factory=LastGood)
    triton_file: LastGood[TritonConfig] = field(default_factory=LastGood)
    routing: Routing = field(default_factory=Routing)
    """The file's routing, as far as the versions that it names are loaded."""
    default: str = ""
    """The version for calls that name none. Without one, the model is not served."""
    served: Mapping[str, Source] = field(default_factory=dict)
    wanted: tuple[Source, ...] = ()
    """Versions to load that are not served yet. Those that failed are among them."""
    urgent: Source | None = None
    """The one of them that a rollback waits for."""
    status: tuple[VersionStatus, ...] = ()
    loading: bool = False
    """Whether any version is on its way."""

    @property
    def withheld(self) -> bool:
        """Whether the model is not served because of its routing file."""
        file = self.routing_file
        return not self.default and bool(file.problem or (file.value and file.value.default))


@dataclass(frozen=True)
class Plan:
    models: Mapping[str, ModelPlan] = field(default_factory=dict)
    started: bool = False
    """Whether all that was there at the server's start has been loaded or refused."""
    withheld: frozenset[str] = frozenset()
    """Models that callers expect and that are not served: those that their routing file has kept
    back since the start, and those that were lost with all workers."""

    def served(self) -> list[Source]:
        return [source for model in self.models.values() for source in model.served.values()]

    def sources(self) -> list[Source]:
        return self.served() + [source for plan in self.models.values() for source in plan.wanted]

    def status(self) -> list[VersionStatus]:
        return [status for name in sorted(self.models) for status in self.models[name].status]

    @property
    def loading(self) -> bool:
        return any(model.loading for model in self.models.values())


@dataclass(frozen=True)
class WorkerReport:
    """What a worker that takes calls has made of the plan. Sources are given by their keys."""

    pid: int
    loaded: frozenset[str]
    failed: Mapping[str, str]
    """With the reasons."""
