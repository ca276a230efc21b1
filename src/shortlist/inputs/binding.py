"""Decides where in a request each of a model's inputs is."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from shortlist.errors import InputError, preview
from shortlist.inputs.casts import as_numbers
from shortlist.inputs.frame import Column, Frame
from shortlist.inputs.ids import Ids, as_text, narrowest, one_id
from shortlist.inputs.layout import Layout
from shortlist.inputs.request import Request
from shortlist.schema import Input, Key, Schema, Scope, fold


@dataclass(frozen=True, eq=False)
class Binding:
    """Positions by input name. It holds for all requests of one layout, so plans can hang on it."""

    candidates: Mapping[str, int]
    context: Mapping[str, int]
    stored: frozenset[Scope]
    """The scopes whose inputs come from the bundle's tables, by id."""
    item_key: Input | None = None
    """An input to fill from `ids`, because the rest of its profile comes with the request."""
    user_key: Input | None = None
    """The same, from `user`."""
    matrix_width: int = 0
    """Set if the request's one column stands for a bare matrix, of this width."""

    def completed(self, request: Request) -> Request:
        """The request as the positions refer to it."""
        if self.matrix_width:
            request = replace(request, candidates=_as_matrix(request.candidates, self.matrix_width))
        if self.item_key is not None:
            column = {self.item_key.name: ids_as_input(request.ids, self.item_key)}
            request = replace(request, candidates=request.candidates.extended(column, request.rows))
        if self.user_key is not None and request.user is not None:
            column = {self.user_key.name: ids_as_input(one_id(request.user), self.user_key)}
            request = replace(request, context=request.context.extended(column, 1))
        return request


class Names:
    """Finds columns by name: exactly or, failing that, up to letter case and spaces."""

    def __init__(self, names: Sequence[str], taken: Sequence[str] = ()) -> None:
        """A column named exactly like one of `taken` stands for that name alone."""
        self._names = names
        self._exact: dict[str, list[int]] = defaultdict(list)
        self._folded: dict[str, list[int]] = defaultdict(list)
        claimed = set(taken)
        for position, name in enumerate(names):
            self._exact[name].append(position)
            if name not in claimed:
                # LightGBM also writes an underscore for a space at either end.
                for spelling in {fold(name), fold(name.replace(" ", "_"))}:
                    self._folded[spelling].append(position)

    def find(self, name: str) -> int | None:
        found = self._exact.get(name) or self._folded.get(fold(name))
        if found and len(found) > 1:
            twins = preview(self._names[position] for position in found)
            raise InputError(
                f"expected one column, found duplicates: {twins}; keep one", column=name
            )
        return found[0] if found else None

    def positions(self, inputs: Sequence[Input]) -> dict[str, int]:
        found = {spec.name: self.find(spec.name) for spec in inputs}
        return {name: position for name, position in found.items() if position is not None}


def bind(schema: Schema, layout: Layout) -> Binding:
    """A profile that comes whole with the request is used instead of the stored one."""
    names, width, shared = layout.names, layout.width, layout.shared
    if names is not None and width == 1 and not schema.named and not shared:
        # Such as {"X": matrix}, for trees that were exported with one matrix as their input.
        whole = sum(spec.width for spec in schema.scoped("candidate"))
        if whole > 1 and not Names(names).positions(schema.inputs):
            bare = bind(schema, layout._replace(names=None, width=whole, ordered=True))
            return replace(bare, matrix_width=whole)
    by_id: dict[Scope, Key] = {}
    if names is not None or not _holds_every_input(schema, layout):
        by_id |= {"item": schema.item_key} if layout.has_ids and schema.item_key else {}
        by_id |= {"user": schema.user_key} if layout.has_user and schema.user_key else {}

    fill: dict[Scope, Input] = {}
    for scope, table_key in list(by_id.items()):
        key, inputs = key_input(schema, scope, table_key.column), schema.scoped(scope)
        given = Names((*(names or ()), *shared)).positions(inputs)
        rest = {spec.name for spec in inputs if spec.used and spec != key}
        if given and not rest and key is None:
            # The model uses nothing of this profile, so whatever came of it is all of it.
            del by_id[scope]
        elif key is None or (scope == "item" and names is None):
            continue
        elif rest & given.keys() and key.name not in given:
            fill[scope] = key
        elif names and rest and not rest & given.keys():
            # A column of ids beside the candidates is not the start of a profile.
            at = given.get(key.name)
            names = tuple("" if position == at else name for position, name in enumerate(names))

    if "item" in fill:
        names, width = (*(names or ()), fill["item"].name), width + 1
    if "user" in fill:
        shared = (*shared, fill["user"].name)
    layout = layout._replace(names=names, width=width, shared=shared)
    binding = _place_inputs(schema, layout, frozenset(by_id))
    return replace(binding, item_key=fill.get("item"), user_key=fill.get("user"))


def key_input(schema: Schema, scope: Scope, key: str) -> Input | None:
    """The input that is the id itself, as when the model has an embedding for each id."""
    inputs = schema.scoped(scope)
    position = Names([spec.name for spec in inputs]).find(key)
    return inputs[position] if position is not None and inputs[position].used else None


def ids_as_input(ids: Ids, spec: Input) -> Column:
    """The same values, whether the ids came as integers or as text."""
    return as_text(ids) if spec.dtype == "category" else narrowest(ids)


def _as_matrix(frame: Frame, width: int) -> Frame:
    column = frame.column(0)
    if not isinstance(column, np.ndarray) or column.shape[1:] != (width,):
        raise InputError(
            f"expected {width} columns, or one that holds {width} numbers for each candidate",
            column=frame.names[0] if frame.names else None,
        )
    return Frame(frame.rows, column)


def _holds_every_input(schema: Schema, layout: Layout) -> bool:
    in_context = Names(layout.shared).positions(schema.inputs)
    rest = sum(spec.width for spec in schema.inputs if spec.name not in in_context)
    return layout.width > 0 and layout.width == rest


def _place_inputs(schema: Schema, layout: Layout, by_id: frozenset[Scope]) -> Binding:
    """`by_id` holds the scopes for which the request has ids and the model a table."""
    names = [spec.name for spec in schema.inputs]
    shared = Names(layout.shared, names).positions(schema.inputs)
    taken = set(shared.values())
    if unknown := [name for at, name in enumerate(layout.shared) if at not in taken]:
        raise InputError(
            f"context has {preview(unknown)}, but the model's inputs are {preview(names)}"
        )
    named = Names(layout.names or (), names).positions(schema.inputs)
    if twice := shared.keys() & named.keys():
        raise InputError(
            f"{preview(sorted(twice))} given both as a column and in context; keep one"
        )

    given = shared.keys() | named.keys()
    stored = frozenset(
        s for s in by_id if not any(i.name in given and i.used for i in schema.scoped(s))
    )
    wanted = [i for i in schema.inputs if i.name not in shared and i.scope not in stored]
    if layout.names is None or (not schema.named and not named and layout.width):
        if not layout.ordered and layout.width > 1:
            raise InputError(
                f"the model has no feature names, and {preview(layout.names or ())} came as a dict "
                "or an object, which has no order; load, compile or serve the model with names= "
                "(--names), or send each row as a list"
            )
        if schema.positions == "unknown":
            raise InputError(
                "the model's file does not record the order of its columns; give them by name "
                f"({preview(names)}), or load it with names= (--names)"
            )
        open_ended = schema.positions == "leading" and layout.names is None
        return Binding(_by_position(wanted, layout.width, open_ended), shared, stored)
    if not schema.named and len(named) < len(wanted) == layout.width:
        raise InputError(
            f"the model has no feature names, and the columns {preview(layout.names)} only "
            f"partly match its numbering {preview(names)}; pass a bare matrix, or give the model "
            "names= (--names)"
        )
    if missing := [spec for spec in wanted if spec.used and spec.name not in named]:
        raise InputError(_missing(missing, layout.names, by_id))
    return Binding({i.name: named[i.name] for i in wanted if i.name in named}, shared, stored)


def _by_position(wanted: Sequence[Input], found: int, open_ended: bool) -> dict[str, int]:
    positions, width = {}, 0
    for spec in wanted:
        if -1 in spec.shape:
            raise InputError("has no fixed length, so it must be given by name", column=spec.name)
        positions[spec.name] = width
        width += spec.width
    if width != found and not (open_ended and width < found):
        raise InputError(
            f"expected {'at least ' * open_ended}{width} columns ({preview(positions)}), "
            f"found {found}; give them in that order, or by name"
        )
    return positions


def _missing(missing: Sequence[Input], found: Sequence[str], by_id: frozenset[Scope]) -> str:
    scope = missing[0].scope
    advice = {
        "item": "pass ids, or the whole profile as columns",
        "user": "pass user, or the whole profile in context",
        "context": "pass it in context",
        "candidate": "add it as a column or in context",
    }[scope]
    if scope in by_id:
        advice = f"send all of the {scope} profile, or none of it to use the stored one"
    names = preview(spec.name for spec in missing)
    columns = preview(found) or "none"
    return f"missing {len(missing)} of the inputs: {names}; found the columns {columns}; {advice}"


def column_at(frame: Frame, position: int, spec: Input) -> Column:
    """The input's values. In a bare matrix a vector takes several columns."""
    if spec.shape and frame.names is None:
        if frame.matrix is not None and not frame.others:
            return frame.matrix[:, position : position + spec.width]
        places = range(position, position + spec.width)
        return np.column_stack([as_numbers(frame.column(at), spec.name) for at in places])
    return frame.column(position)
