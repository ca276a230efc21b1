"""The inputs of a pipeline: those of all its models, each once."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from shortlist.errors import ModelError
from shortlist.inputs.binding import Names
from shortlist.pipeline.declaration import ModelStage
from shortlist.schema import Input, Schema, Scope


@dataclass(frozen=True)
class Union:
    schema: Schema
    sources: Mapping[str, tuple[str, ...]]
    """By stage: the pipeline's name for each input of its model."""


def unite(models: Mapping[ModelStage, Schema]) -> Union:
    """The widest model's inputs come first, so a matrix made for it fits the pipeline too."""
    if not models:
        return Union(Schema(()), {})
    named = {stage: stage.inputs is not None or schema.named for stage, schema in models.items()}
    widest = max(reversed(list(models)), key=lambda stage: (width(models[stage]), named[stage]))
    twins: dict[str, list[Input]] = {}
    sources: dict[str, tuple[str, ...]] = {}
    for stage in dict.fromkeys([widest, *models]):
        schema = models[stage]
        names = _names(stage, schema)
        if not named[stage] and stage is not widest:
            if len(names) == len(sources[widest.name]):
                names = sources[widest.name]
            elif width(schema) != width(models[widest]):
                raise ModelError(
                    f"stage {stage.name!r}: the model has no input names, and {len(names)} inputs "
                    f"where {widest.model!r} has {len(sources[widest.name])}; say in its "
                    "`inputs` which ones it takes"
                )
        sources[stage.name] = names = _respelt(names, list(twins))
        for name, spec in zip(names, schema.inputs, strict=True):
            twins.setdefault(name, []).append(replace(spec, name=name, scope=_scope(spec, schema)))
    schemas = models.values()
    schema = Schema(
        tuple(map(_merged, twins.values())),
        named=named[widest],
        absent=models[widest].absent,
        positions="unknown"
        if widest.inputs is None and models[widest].positions == "unknown"
        else "exact",
        user_key=next((schema.user_key for schema in schemas if schema.user_key), None),
        item_key=next((schema.item_key for schema in schemas if schema.item_key), None),
    )
    return Union(schema, sources)


def width(schema: Schema) -> int:
    return sum(spec.width for spec in schema.inputs)


def _names(stage: ModelStage, schema: Schema) -> tuple[str, ...]:
    if stage.inputs is None:
        return tuple(spec.name for spec in schema.inputs)
    if not len(stage.inputs) == len(set(stage.inputs)) == len(schema.inputs):
        raise ModelError(
            f"stage {stage.name!r}: expected {len(schema.inputs)} different names in inputs, one "
            f"for each input of the model, found {len(set(stage.inputs))}"
        )
    return stage.inputs


def _respelt(names: tuple[str, ...], known: list[str]) -> tuple[str, ...]:
    """Trainers spell one column differently, as `Query Len` and `query_len`."""
    index = Names(known, names)
    return tuple(name if (at := index.find(name)) is None else known[at] for name in names)


def _scope(spec: Input, schema: Schema) -> Scope:
    """Without its table, a profile has to be sent like any other input."""
    if spec.scope == "item" and schema.item_key is None:
        return "candidate"
    return "context" if spec.scope == "user" and schema.user_key is None else spec.scope


def _merged(twins: list[Input]) -> Input:
    """What one model has in a table must still be sent if another model needs it sent."""
    twins = [spec for spec in twins if spec.used] or twins
    first = twins[0]
    if odd := [spec for spec in twins if spec.width != first.width]:
        raise ModelError(
            f"the input {first.name!r} has shape {first.shape} in one model and {odd[0].shape} in "
            "another; rename one with `inputs`"
        )
    scopes = {spec.scope for spec in twins}
    scope = first.scope if len(scopes) == 1 else "context" if "context" in scopes else "candidate"
    strictest = min(twins, key=lambda spec: spec.dtype.startswith("float"))
    return replace(strictest, scope=scope)
