"""The versions that are being served. A swap replaces the whole catalog, and changes none."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from shortlist.errors import ModelError, NotFoundError, ShortlistError, preview
from shortlist.pipeline import Member, Pipeline
from shortlist.results import Scorer
from shortlist.runtime.model import Model
from shortlist.schema import Description, Id
from shortlist.server.admission.costs import Costs
from shortlist.server.repository.plan import Plan, Source, VersionStatus
from shortlist.server.repository.routing import Routing, in_order
from shortlist.server.telemetry.meters import Meter
from shortlist.server.triton.config import TritonConfig

__all__ = ["Catalog", "Route", "Version", "VersionStatus"]


@dataclass(eq=False)
class Version:
    """A model with its tables, or a pipeline. A request holds one from start to end."""

    model: str
    name: str
    source: Source
    content: Model | Pipeline
    meter: Meter
    costs: Costs = field(default_factory=lambda: Costs({}))


@dataclass(frozen=True)
class Route:
    """One model's loaded versions. They include the routing's canary and shadow."""

    versions: Mapping[str, Version]
    routing: Routing
    default: Version
    triton: TritonConfig | None = None

    def find(self, name: str) -> Version:
        found = self.versions.get(self.routing.version(name))
        if found is None:
            known = preview([*in_order(self.versions), *self.routing.labels], 10)
            raise NotFoundError(
                f"the model {self.default.model!r} has no loaded version or label "
                f"{preview([name])}; it has {known}"
            )
        return found


@dataclass(frozen=True)
class Catalog:
    routes: Mapping[str, Route]

    def under(
        self, plan: Plan, loaded: Callable[[Source], Version | None]
    ) -> tuple["Catalog", list[Source]]:
        """The catalog that follows this one, and the versions that it would need loaded.

        A model with such a version keeps the route that it has.
        """
        routes, missing = {}, []
        for name, model in plan.models.items():
            versions = {key: found for key, s in model.served.items() if (found := loaded(s))}
            if absent := [source for key, source in model.served.items() if key not in versions]:
                missing += absent
                if name in self.routes:
                    routes[name] = self.routes[name]
            elif model.default:
                default, triton = versions[model.default], model.triton_file.value
                routes[name] = Route(versions, model.routing, default, triton)
        return (self if routes == self.routes else Catalog(routes)), missing

    def route(self, model: str) -> Route:
        found = self.routes.get(model)
        if found is not None:
            return found
        if not model and len(self.routes) == 1:
            return next(iter(self.routes.values()))
        known = preview(sorted(self.routes), 10) or "none"
        problem = (
            f"no model {preview([model])} is served" if model else "the request names no model"
        )
        raise NotFoundError(f"{problem}; the models are {known}")

    def choose(self, model: str, version: str, user: Id | None) -> Version:
        """The version that a call gets."""
        route = self.route(model)
        if version:
            return route.find(version)
        canary = route.routing.canary
        if canary is not None and canary.takes(route.default.model, user):
            return route.find(canary.version)
        return route.default

    def usual(self, model: str, version: str = "") -> Version:
        """The version that a call gets if it is not in a canary."""
        route = self.route(model)
        return route.find(version) if version else route.default

    def bind(self, pipeline: Pipeline, user: Id | None) -> Scorer:
        """The pipeline on the versions that this user gets. Each model is chosen once."""
        chosen = {member: self.choose(*member, user) for member in pipeline.models}
        return pipeline.bind(lambda model, version: _member(chosen[model, version]))

    def scorer(self, version: Version) -> Scorer:
        """What scores for a version, leaving canaries aside."""
        if isinstance(version.content, Model):
            return version.content
        return version.content.bind(lambda model, name: _member(self.usual(model, name)))

    def clash(self, version: Version) -> str:
        """Why a served pipeline would break if this became its model's default, if one would."""
        route = self.routes.get(version.model)
        if route is None or route.default is version:
            return ""
        trial = Catalog({**self.routes, version.model: replace(route, default=version)})
        for name, other in self.routes.items():
            content = other.default.content
            if isinstance(content, Pipeline) and (version.model, "") in content.models:
                try:
                    trial.scorer(other.default)
                except ShortlistError as error:
                    return f"it would break the pipeline {name!r}: {error}"
        return ""

    def describe(self, version: Version, items: int, users: int) -> Description:
        """With up to this many ids of each kind that have a profile."""
        content = version.content
        parts = (
            [content]
            if isinstance(content, Model)
            else [self.usual(*member).content for member in content.models]
        )
        models = [part for part in parts if isinstance(part, Model)]
        return Description(
            version.model,
            version.name,
            self.scorer(version).schema,
            next((m.sample_ids("item", items) for m in models if m.schema.item_key), ()),
            next((m.sample_ids("user", users) for m in models if m.schema.user_key), ()),
        )


def _member(version: Version) -> Member:
    if not isinstance(version.content, Model):
        raise ModelError(f"{version.model!r} is a pipeline, so it cannot be a stage of another")
    return Member(version.name, version.content)
