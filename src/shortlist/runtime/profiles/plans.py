"""Decides, once per layout of a request, which profiles come from the tables."""

from dataclasses import dataclass, replace

import numpy as np

from shortlist.inputs.binding import Binding, Names, bind
from shortlist.inputs.frame import Frame
from shortlist.inputs.request import Request
from shortlist.runtime.engine import StoredScope
from shortlist.runtime.profiles.encoding import ids_as_input, key_input
from shortlist.runtime.profiles.ids import one_id
from shortlist.schema import Input, Key, Schema


@dataclass(frozen=True)
class ProfilePlan:
    binding: Binding
    item_key: Input | None = None
    """An input to fill from `ids`, because the rest of its profile comes with the request."""
    user_key: Input | None = None
    """The same, from `user`."""

    def completed(self, request: Request) -> Request:
        if self.item_key is not None:
            column = {self.item_key.name: ids_as_input(request.ids, self.item_key)}
            request = replace(request, candidates=request.candidates.extended(column, request.rows))
        if self.user_key is not None and request.user is not None:
            column = {self.user_key.name: ids_as_input(one_id(request.user), self.user_key)}
            request = replace(request, context=request.context.extended(column, 1))
        return request


def make_plan(
    schema: Schema,
    names: tuple[str, ...] | None,
    width: int,
    shared: tuple[str, ...],
    has_ids: bool,
    has_user: bool,
) -> ProfilePlan:
    by_id: dict[StoredScope, Key] = {}
    if names is not None or not _holds_every_input(schema, width, shared):
        by_id |= {"item": schema.item_key} if has_ids and schema.item_key else {}
        by_id |= {"user": schema.user_key} if has_user and schema.user_key else {}

    fill: dict[StoredScope, Input] = {}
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
    candidates = Frame(0, np.empty((0, width)), names)
    binding = bind(schema, candidates, Frame(0, names=shared), frozenset(by_id))
    return ProfilePlan(binding, fill.get("item"), fill.get("user"))


def _holds_every_input(schema: Schema, width: int, shared: tuple[str, ...]) -> bool:
    in_context = Names(shared).positions(schema.inputs)
    rest = sum(spec.width for spec in schema.inputs if spec.name not in in_context)
    return width > 0 and width == rest
