"""Shows each stage and rule the part of a request that it knows, under its own names.

The candidates' columns are renamed, never copied.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate

from shortlist.errors import InputError
from shortlist.inputs.binding import Binding, Names, bind, column_at
from shortlist.inputs.frame import EMPTY, Array, Frame
from shortlist.inputs.layout import Layout, PerLayout
from shortlist.inputs.request import Request
from shortlist.pipeline.names import Meaning
from shortlist.pipeline.union import Union, width
from shortlist.pipeline.values import NamePlace
from shortlist.schema import Input, Schema


@dataclass(frozen=True)
class StageColumns:
    names: tuple[str, ...] | None
    """For the candidates' columns, with "" for those of other stages. None leaves them bare."""
    vectors: tuple[tuple[Input, int], ...] = ()
    """Inputs that span several columns of a bare matrix, and where each starts."""
    context: tuple[tuple[str, int], ...] = ()
    stored_items: bool = False
    """False if the items' profiles come as columns, so that the model's table plays no part."""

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
        return Request(
            candidates,
            context,
            request.ids,
            request.user,
            request.items,
            raw,
            False,
            request.deadline,
        )


@dataclass(frozen=True)
class Routes:
    """Where the stages and the rules find their values, in all requests of one layout."""

    binding: Binding | None
    """None for a bare matrix that goes to every stage as it is."""
    stages: Mapping[str, StageColumns]
    rules: Mapping[str, NamePlace]


class Router:
    def __init__(
        self, union: Union, models: Mapping[str, Schema], meanings: Mapping[str, Meaning]
    ) -> None:
        self._union, self._models = union, models
        self._routes = PerLayout(partial(_routes, union, models, meanings))

    def route(self, request: Request) -> tuple[Request, Routes]:
        """The request, checked against all stages before one runs, and the ways into it."""
        routes = self._routes(request.layout)
        return request if routes.binding is None else routes.binding.completed(request), routes

    def for_retrieval(self, request: Request, stage: str) -> Request:
        """What the first stage takes of a request that has no candidates yet."""
        given = Names(request.context.names or ())
        pairs = zip(self._models[stage].inputs, self._union.sources[stage], strict=True)
        found = {spec.name: given.find(source) for spec, source in pairs}
        positions = {name: at for name, at in found.items() if at is not None}
        return replace(request, context=_select(request.context, positions), raw=False)


def numbered_as(error: InputError, rows: Array, part: Request) -> InputError:
    """An error in `part`, at the candidate's row in the request that the part was cut from."""
    names = part.candidates.names
    if error.row is None or not (names is None or error.column in (*names, "ids")):
        return error
    return error.at_row(int(rows[error.row]))


def _routes(
    union: Union, models: Mapping[str, Schema], meanings: Mapping[str, Meaning], layout: Layout
) -> Routes:
    bare = layout.names is None
    inputs = {meaning.name for meaning in meanings.values() if meaning.spec is not None}
    if bare and not layout.shared and _alike(union, models, layout.width):
        starts = {
            name: start
            for stage, schema in models.items()
            for name, start in zip(
                union.sources[stage],
                accumulate((i.width for i in schema.inputs), initial=0),
                strict=False,
            )
        }
        if inputs <= starts.keys():
            rules = {name: NamePlace(m, starts.get(m.name)) for name, m in meanings.items()}
            return Routes(None, dict.fromkeys(models, StageColumns(None)), rules)
    binding = bind(union.schema, layout)
    bare |= bool(binding.matrix_width)
    columns = (binding.matrix_width or layout.width) + (binding.item_key is not None)
    stages = {
        stage: _route(schema, union.sources[stage], binding, columns, bare=bare)
        for stage, schema in models.items()
    }
    rules = {name: _place(meaning, binding, layout) for name, meaning in meanings.items()}
    return Routes(binding, stages, rules)


def _place(meaning: Meaning, binding: Binding, layout: Layout) -> NamePlace:
    """A column that the caller sends wins over the stored attribute of its name."""
    column = binding.candidates.get(meaning.name)
    if column is None and meaning.kind == "attribute":
        column = Names(layout.names or ()).find(meaning.name)
    return NamePlace(meaning, column, binding.context.get(meaning.name))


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
    by_id = "item" in stored or not any(spec.used for spec in schema.scoped("item"))
    return StageColumns(shown, tuple(vectors), tuple(context), by_id)


def _select(context: Frame, positions: Mapping[str, int]) -> Frame:
    if not positions:
        return EMPTY
    chosen = list(positions.values())
    others = {at: context.others[old] for at, old in enumerate(chosen) if old in context.others}
    in_matrix = context.matrix_columns()
    plain = [in_matrix[old] for old in chosen if old in in_matrix]
    matrix = context.matrix[:, plain] if plain and context.matrix is not None else None
    return Frame(1, matrix, tuple(positions), others)
