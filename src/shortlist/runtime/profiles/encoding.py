"""Turns rows of profiles into tensors, alike for a table on disk and for a request."""

from functools import lru_cache

from shortlist.errors import InputError, preview
from shortlist.inputs.binding import Binding, Names, ids_as_input, key_input
from shortlist.inputs.frame import EMPTY, Array, Frame
from shortlist.inputs.ids import Ids, as_ids
from shortlist.runtime.engine import Batch, Engine, StoredScope
from shortlist.schema import Schema


def column_position(names: tuple[str, ...] | None, name: str, purpose: str) -> int:
    position = Names(names or ()).find(name)
    if position is None:
        found = preview(names or (), 10) or "no names"
        raise InputError(f"expected a column {name!r} for {purpose}, found {found}")
    return position


def read_ids(profiles: Frame, key: str) -> Ids:
    return as_ids(profiles.column(column_position(profiles.names, key, "the ids")), key)


class Encoder:
    def __init__(self, engine: Engine, schema: Schema, scope: StoredScope, key: str) -> None:
        self._engine, self._scope, self.key = engine, scope, key
        self._id_input = key_input(schema, scope, key)
        # An engine keeps a plan for each binding, so each layout gets only one.
        self._binding = lru_cache(8)(lambda names: _bind(schema, scope, names))

    def __call__(self, profiles: Frame, ids: Ids | None = None) -> dict[str, Array]:
        binding = self._binding(profiles.names)
        if self._id_input is not None and ids is not None:
            at = binding.candidates[self._id_input.name]
            others = {**profiles.others, at: ids_as_input(ids, self._id_input)}
            profiles = Frame(profiles.rows, profiles.matrix, profiles.names, others)
        return self._engine.encode(self._scope, Batch(profiles.rows, binding, profiles, EMPTY))


def _bind(schema: Schema, scope: StoredScope, names: tuple[str, ...] | None) -> Binding:
    inputs = schema.scoped(scope)
    positions = Names(names or (), [spec.name for spec in schema.inputs]).positions(inputs)
    if missing := [spec.name for spec in inputs if spec.used and spec.name not in positions]:
        raise InputError(
            f"the {scope} profile lacks {len(missing)} of the inputs: {preview(missing)}; "
            f"found {preview(names or ()) or 'no names'}; give the whole profile"
        )
    return Binding(positions, {}, frozenset())
