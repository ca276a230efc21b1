"""Turns profiles into what a table stores, alike for a compile, a live change and a request."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from shortlist.errors import InputError, among, preview
from shortlist.inputs.binding import Binding, Names, ids_as_input, key_input
from shortlist.inputs.casts import as_tensor, as_text, is_text
from shortlist.inputs.columns import from_arrow
from shortlist.inputs.frame import EMPTY, Array, Column, Frame
from shortlist.inputs.ids import Ids, as_ids
from shortlist.inputs.layout import Layout, PerLayout
from shortlist.runtime.engine import Batch, Engine, StoredScope
from shortlist.runtime.profiles.raw import RawInputs
from shortlist.runtime.profiles.rows import Rows, TextBuilder
from shortlist.schema import Input, Schema

TEXT_ATTRIBUTE = "attribute:"
"""What the name of a text attribute starts with in the section `cells`."""


def column_position(names: tuple[str, ...] | None, name: str, purpose: str) -> int:
    position = Names(names or ()).find(name)
    if position is None:
        found = preview(names or (), 10) or "no names"
        raise InputError(f"expected a column {name!r} for {purpose}, found {found}")
    return position


def read_ids(profiles: Frame, key: str) -> Ids:
    return as_ids(profiles.column(column_position(profiles.names, key, "the ids")), key)


@dataclass(frozen=True)
class GivenColumns:
    """Which columns of a profile a table has, and where."""

    key: int | None
    binding: Binding
    """The inputs."""
    attributes: Mapping[str, int]
    missing_inputs: tuple[str, ...]
    missing: tuple[str, ...]
    """Of the inputs and the attributes."""
    present: tuple[str, ...]
    """The others, without the key."""


class Encoder:
    """`attributes` are the columns to keep as they are. Those of the type "category" are text."""

    def __init__(
        self,
        engine: Engine,
        schema: Schema,
        scope: StoredScope,
        key: str,
        attributes: Sequence[Input] = (),
        keeps_raw: bool = True,
    ) -> None:
        self.engine, self._scope, self.key, self.attributes = engine, scope, key, attributes
        self._id_input = key_input(schema, scope, key)
        self._inputs = [s for s in schema.scoped(scope) if s.used and s != self._id_input]
        self.keeps_raw = keeps_raw
        self.raw = RawInputs(self._inputs if self.keeps_raw else ())
        # An engine keeps a plan for each binding, so each layout gets only one.
        self._given = PerLayout(partial(_find_columns, schema, scope, key, attributes))

    def given(self, names: tuple[str, ...] | None) -> GivenColumns:
        return self._given(Layout(names, 0))

    def tensors(self, profiles: Frame, ids: Ids | None = None) -> dict[str, Array]:
        given = self.given(profiles.names)
        self._require(given.missing_inputs, profiles)
        if self._id_input is not None and ids is not None:
            at = given.binding.candidates[self._id_input.name]
            profiles = _with_column(profiles, at, ids_as_input(ids, self._id_input))
        return self.engine.encode(self._scope, Batch(profiles.rows, given.binding, profiles, EMPTY))

    def rows(self, profiles: Frame, ids: Ids, old: Rows | None = None) -> Rows:
        """A column that `profiles` lacks stays as it is in `old`."""
        given, text = self.given(profiles.names), TextBuilder()
        tensors: Mapping[str, Array] | None = None
        if old is None or not given.missing_inputs:
            tensors = self.tensors(profiles, ids)
        elif len(given.missing_inputs) == len(self._inputs):
            tensors = old.sections["tensors"]
        elif not self.keeps_raw:
            raise InputError(
                f"the bundle keeps no raw columns, so a profile can only change whole; add "
                f"{preview(given.missing_inputs)}, or compile the model again"
            )
        raw, cells = self.raw.pack(profiles, given.binding.candidates, old, text)
        attributes = {}
        for spec in self.attributes:
            if spec.dtype == "category":
                cells[TEXT_ATTRIBUTE + spec.name] = _text_attribute(
                    profiles, given, spec, old, text
                )
            else:
                attributes[spec.name] = _number_attribute(profiles, given, spec, old)
        rows = Rows({"attributes": attributes, "raw": raw, "cells": cells}, text.text())
        tensors = self._from_raw(rows, ids) if tensors is None else tensors
        return Rows({"tensors": tensors, **rows.sections}, rows.text)

    def _from_raw(self, rows: Rows, ids: Ids) -> dict[str, Array]:
        groups, parts = [], []
        for group, frame in self.raw.unpack(rows, len(ids)):
            if self._id_input is not None:
                frame = frame.extended({self._id_input.name: group}, len(group))
            with among(group):
                parts.append(self.tensors(frame, ids.take(group)))
            groups.append(group)
        if len(parts) == 1:
            return parts[0]
        order = np.concatenate(groups).argsort()
        return {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}

    def _require(self, missing: Sequence[str], profiles: Frame) -> None:
        named = self.given(profiles.names).binding.candidates
        if self._id_input is not None and self._id_input.name not in named:
            missing = (self._id_input.name, *missing)
        if missing:
            raise InputError(
                f"the {self._scope} profile lacks {len(missing)} of the inputs: "
                f"{preview(missing)}; found {preview(profiles.names or ()) or 'no names'}; "
                "give the whole profile"
            )


def _find_columns(
    schema: Schema, scope: StoredScope, key: str, attributes: Sequence[Input], layout: Layout
) -> GivenColumns:
    names, inputs = Names(layout.names or ()), schema.scoped(scope)
    positions = Names(layout.names or (), [spec.name for spec in schema.inputs]).positions(inputs)
    kept, at = names.positions(attributes), names.find(key)
    id_input = key_input(schema, scope, key)
    used = [spec.name for spec in inputs if spec.used and spec != id_input]
    lacking = tuple(name for name in used if name not in positions)
    missing = (*lacking, *(spec.name for spec in attributes if spec.name not in kept))
    present = [name for name in used if name in positions] + [n for n in kept if kept[n] != at]
    return GivenColumns(
        at,
        Binding(positions, {}, frozenset()),
        kept,
        lacking,
        tuple(dict.fromkeys(missing)),
        tuple(dict.fromkeys(present)),
    )


def _with_column(frame: Frame, position: int, column: Column) -> Frame:
    matrix = frame.matrix
    if position not in frame.others and matrix is not None:
        matrix = np.delete(matrix, frame.matrix_columns()[position], axis=1)
    return Frame(frame.rows, matrix, frame.names, {**frame.others, position: column})


def _attribute(profiles: Frame, given: GivenColumns, spec: Input) -> Column:
    position = given.attributes.get(spec.name)
    if position is None:
        position = column_position(profiles.names, spec.name, "an attribute")
    return profiles.column(position)


def _number_attribute(profiles: Frame, given: GivenColumns, spec: Input, old: Rows | None) -> Array:
    if old is not None and spec.name not in given.attributes:
        return old.sections["attributes"][spec.name]
    column = _attribute(profiles, given, spec)
    # It is still text if it is also the id, or a category of the model.
    if is_text(column):
        from shortlist.files import TEXT, Options
        from shortlist.files.convert import convert, input_type

        column = from_arrow(convert(column, input_type(spec, TEXT), spec.name, Options()))
    return as_tensor(column, spec)


def _text_attribute(
    profiles: Frame, given: GivenColumns, spec: Input, old: Rows | None, text: TextBuilder
) -> Array:
    if old is not None and spec.name not in given.attributes:
        return text.add_cells(old.sections["cells"][TEXT_ATTRIBUTE + spec.name], old.text.take)
    column = _attribute(profiles, given, spec)
    if isinstance(column, np.ndarray) and column.ndim > 1:
        raise InputError("expected text, found a vector", column=spec.name)
    return text.add_values(as_text(column), spec.name)
