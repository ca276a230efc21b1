"""Shows each stage the part of a request that it knows, under its own names.

The candidates' columns are renamed, never copied.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from shortlist.errors import InputError
from shortlist.inputs.binding import Binding, bind, column_at
from shortlist.inputs.frame import EMPTY, Array, Frame
from shortlist.inputs.layout import Layout, PerLayout
from shortlist.inputs.request import Request
from shortlist.pipeline.union import Union, width
from shortlist.schema import Input, Schema


@dataclass(frozen=True)
class StageColumns:
    names: tuple[str, ...] | None
    """For the candidates' columns, with "" for those of other stages. None leaves them bare."""
    vectors: tuple[tuple[Input, int], ...] = ()
    """Inputs that span several columns of a bare matrix, and where each starts."""
    context: tuple[tuple[str, int], ...] = ()

    def apply(self, request: Request, raw: bool) -> Request:
        given = request.candidates
        if self.names == ():
            candidates = Frame(request.rows, names=())
        else:
            candidates = Frame(given.rows, given.matrix, self.names, given.others)
        if self.vectors:
            columns = {spec.name: column_at(given, at, spec) for spec, at in self.vectors}
            candidates = candidates.extended(columns, given.rows)
        context = _select(request.context, dict(self.context))
        return replace(request, candidates=candidates, context=context, raw=raw)


class Router:
    def __init__(self, union: Union, models: Mapping[str, Schema]) -> None:
        self._routes = PerLayout(partial(_routes, union, models))

    def route(self, request: Request) -> tuple[Request, Mapping[str, StageColumns]]:
        """The request, checked against all stages before one runs, and each stage's way into it."""
        binding, routes = self._routes(request.layout)
        return request if binding is None else binding.completed(request), routes


@contextmanager
def numbered_as(rows: Array, part: Request) -> Iterator[None]:
    """Make an error in `part` name the candidate's row in the request that it was cut from."""
    try:
        yield
    except InputError as error:
        names = part.candidates.names
        if error.row is None or not (names is None or error.column in (*names, "ids")):
            raise
        raise error.at_row(int(rows[error.row])) from None


def _routes(
    union: Union, models: Mapping[str, Schema], layout: Layout
) -> tuple[Binding | None, dict[str, StageColumns]]:
    bare = layout.names is None
    if bare and not layout.shared and _alike(union, models, layout.width):
        return None, dict.fromkeys(models, StageColumns(None))
    binding = bind(union.schema, layout)
    columns = layout.width + (binding.item_key is not None)
    return binding, {
        stage: _route(schema, union.sources[stage], binding, columns, bare=bare)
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
    schema: Schema, sources: tuple[str, ...], binding: Binding, columns: int, *, bare: bool
) -> StageColumns:
    pairs = list(zip(schema.inputs, sources, strict=True))
    given = binding.candidates.keys() | binding.context.keys()
    # Part of a profile, sent for another stage, must not stop this one from using its table.
    stored = {spec.scope for spec, source in pairs if spec.used and source not in given}
    names, vectors, context = [""] * columns, [], []
    for spec, source in pairs:
        if spec.scope in stored or source not in given:
            continue
        if source in binding.context:
            context.append((spec.name, binding.context[source]))
        elif spec.shape and bare:
            vectors.append((spec, binding.candidates[source]))
        else:
            names[binding.candidates[source]] = spec.name
    shown = tuple(names) if any(names) or vectors else ()
    return StageColumns(shown, tuple(vectors), tuple(context))


def _select(context: Frame, positions: Mapping[str, int]) -> Frame:
    if not positions:
        return EMPTY
    chosen = list(positions.values())
    others = {at: context.others[old] for at, old in enumerate(chosen) if old in context.others}
    in_matrix = context.matrix_columns()
    plain = [in_matrix[old] for old in chosen if old in in_matrix]
    matrix = context.matrix[:, plain] if plain and context.matrix is not None else None
    return Frame(1, matrix, tuple(positions), others)
