"""Shows each stage the part of a request that it knows, under its own names.

The candidates' columns are renamed, never copied.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from shortlist.inputs.binding import Binding, bind, column_at
from shortlist.inputs.frame import EMPTY, Frame
from shortlist.inputs.request import Request
from shortlist.pipeline.union import Union, stored_scopes, width
from shortlist.schema import Input, Schema, Scope

LAYOUTS = 32


@dataclass(frozen=True)
class Route:
    names: tuple[str, ...] | None
    """For the candidates' columns, with "" for those of other stages. None leaves them bare."""
    vectors: tuple[tuple[Input, int], ...] = ()
    """Inputs that span several columns of a bare matrix, and where each starts."""
    context: tuple[tuple[str, int], ...] = ()
    profiles: bool = False
    """Whether the model has an item table, and so a use for `items`."""

    def apply(self, request: Request, raw: bool) -> Request:
        given = request.candidates
        if self.names == ():
            candidates = Frame(request.rows, names=())
        else:
            candidates = Frame(given.rows, given.matrix, self.names, given.others)
        if self.vectors:
            columns = {spec.name: column_at(given, at, spec) for spec, at in self.vectors}
            candidates = candidates.extended(columns, given.rows)
        return replace(
            request,
            candidates=candidates,
            context=_select(request.context, dict(self.context)),
            items=request.items if self.profiles else None,
            raw=raw,
        )


class Router:
    def __init__(self, union: Union, models: Mapping[str, Schema]) -> None:
        self._stored = stored_scopes(union.schema)
        self._routes = lru_cache(LAYOUTS)(partial(_routes, union, models))

    def routes(self, request: Request) -> Mapping[str, Route]:
        """By stage. A request that lacks an input of any stage is refused before one runs."""
        keys = {"item": request.ids, "user": request.user}
        by_id = frozenset(scope for scope in self._stored if keys[scope] is not None)
        candidates = request.candidates
        return self._routes(candidates.names, candidates.width, request.context.names, by_id)


def _routes(
    union: Union,
    models: Mapping[str, Schema],
    names: tuple[str, ...] | None,
    columns: int,
    shared: tuple[str, ...],
    by_id: frozenset[Scope],
) -> dict[str, Route]:
    if names is None and not shared and not by_id and _alike(union, models, columns):
        return dict.fromkeys(models, Route(None))
    candidates = Frame(0, np.empty((0, columns)), names)
    binding = bind(union.schema, candidates, Frame(0, names=shared), by_id)
    return {
        stage: _route(schema, union.sources[stage], binding, candidates, by_id)
        for stage, schema in models.items()
    }


def _alike(union: Union, models: Mapping[str, Schema], columns: int) -> bool:
    """Whether every model takes a matrix of this width, and none in a different order."""
    places: dict[str, int] = {}
    return all(width(schema) == columns for schema in models.values()) and all(
        places.setdefault(name, at) == at
        for names in union.sources.values()
        for at, name in enumerate(names)
    )


def _route(
    schema: Schema,
    sources: tuple[str, ...],
    binding: Binding,
    candidates: Frame,
    by_id: frozenset[Scope],
) -> Route:
    pairs = list(zip(schema.inputs, sources, strict=True))
    given = binding.candidates.keys() | binding.context.keys()
    # Part of a profile, sent for another stage, must not stop this one from using its table.
    stored = by_id & {spec.scope for spec, source in pairs if spec.used and source not in given}
    names, vectors, context = [""] * candidates.width, [], []
    for spec, source in pairs:
        if spec.scope in stored or source not in given:
            continue
        if source in binding.context:
            context.append((spec.name, binding.context[source]))
        elif spec.shape and candidates.names is None:
            vectors.append((spec, binding.candidates[source]))
        else:
            names[binding.candidates[source]] = spec.name
    shown = tuple(names) if any(names) or vectors else ()
    return Route(shown, tuple(vectors), tuple(context), schema.item_key is not None)


def _select(context: Frame, positions: Mapping[str, int]) -> Frame:
    if not positions:
        return EMPTY
    chosen = list(positions.values())
    others = {at: context.others[old] for at, old in enumerate(chosen) if old in context.others}
    plain = [context.matrix_column(old) for old in chosen if old not in context.others]
    matrix = context.matrix[:, plain] if plain and context.matrix is not None else None
    return Frame(1, matrix, tuple(positions), others)
