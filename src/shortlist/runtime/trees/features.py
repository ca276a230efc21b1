"""Gets a batch's values into the arrays that the kernel takes."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from operator import attrgetter
from typing import Any, cast

import numpy as np

from shortlist.errors import InputError, ModelError
from shortlist.inputs.casts import as_numbers
from shortlist.inputs.frame import Array, Column
from shortlist.runtime.engine import Batch, Cached, StoredScope
from shortlist.runtime.health import CategorySurvey
from shortlist.runtime.trees.categories import coder_for
from shortlist.runtime.trees.kernel import Matrix
from shortlist.runtime.trees.known_keys import known_keys
from shortlist.runtime.trees.tables import Tables
from shortlist.schema import Schema, Scope

Feed = Callable[[Batch], Array]
"""Gives one of a program's arguments."""
_BYTES, _INTEGERS, _FLOATS = np.dtype(np.uint8), np.dtype(np.int64), np.dtype(np.float64)


class Features:
    """Inputs are known by their index in the schema."""

    def __init__(self, schema: Schema, tables: Tables) -> None:
        self._inputs, self._precision = schema.inputs, tables.precision
        known = cache(partial(known_keys, tables.lookups))

        def known_of(coding: int) -> Array:
            return known().get(coding, np.empty(0, np.int64))

        self._coders = {
            own.input: coder_for(own, schema.inputs[own.input].name, partial(known_of, at))
            for at, own in enumerate(tables.codings)
        }
        self._fully_known = {
            tables.codings[lookup.codings[0]].input
            for lookup in tables.lookups
            if lookup.every_key and len(lookup.codings) == 1
        }
        self._searched = sorted({search.input for search in tables.searches})
        self.coded = list(self._coders) if tables.lookups else []
        self.linear = list(tables.linear_inputs)

    def matrices(self, batch: Batch) -> Iterator[tuple[Matrix, Feed]]:
        """How to bin all that the batch brings. It holds for every batch laid out alike."""
        for shared, frame in (False, batch.candidates), (True, batch.context):
            places = batch.binding.context if shared else batch.binding.candidates
            direct, loose = {}, []
            in_matrix = frame.matrix_columns()
            for index in self._searched:
                position = places.get(self._inputs[index].name)
                if position is None:
                    continue
                if position in frame.others or index in self._coders:
                    loose.append(index)
                else:
                    direct[index] = in_matrix[position]
            if direct:
                assert frame.matrix is not None
                layout = Matrix(
                    direct, frame.matrix.shape[1], frame.matrix.dtype.char == "d", shared
                )
                yield layout, _matrix_feed("context" if shared else "candidates", frame.matrix)
            if loose:
                columns = {index: column for column, index in enumerate(loose)}
                layout = Matrix(columns, len(loose), self._precision == "float64", shared)
                yield layout, self._stacked(loose, places, shared)

    def of_scope(self, indices: Iterable[int], scope: Scope) -> list[int]:
        return [index for index in indices if self._inputs[index].scope == scope]

    def keys(self, batch: Batch, indices: Sequence[int] | None = None) -> Array:
        """A row per categorical input."""
        return self._gather(batch, "keys", self.coded, indices, self._keys, _INTEGERS)

    def values(self, batch: Batch, indices: Sequence[int] | None = None) -> Array:
        """A column per input of the linear leaves."""
        rows = self._gather(batch, "values", self.linear, indices, self._numbers, _FLOATS)
        return np.ascontiguousarray(rows.T)

    def values_feed(self, batch: Batch) -> Feed:
        """`values` for every batch laid out alike, in one step if they are all in its matrix."""
        in_matrix, places = batch.candidates.matrix_columns(), batch.binding.candidates
        positions = [places.get(self._inputs[index].name, -1) for index in self.linear]
        if self._coders.keys() & self.linear or not in_matrix.keys() >= set(positions):
            return self.values
        columns = np.array([in_matrix[position] for position in positions])
        return lambda batch: np.take(cast(Array, batch.candidates.matrix), columns, 1).astype(
            _FLOATS
        )

    def survey(self, batch: Batch, index: int) -> CategorySurvey:
        survey = self._coders[index].survey(*self._column(batch, index))
        return replace(survey, complete=survey.complete or index in self._fully_known)

    def _gather(
        self,
        batch: Batch,
        tensor: str,
        every: Sequence[int],
        wanted: Sequence[int] | None,
        read: Callable[[Batch, int], Array],
        dtype: np.dtype[Any],
    ) -> Array:
        wanted = every if wanted is None else wanted
        rows = np.zeros((len(wanted), batch.rows), dtype)
        stored: dict[int, Array] = {}
        for scope in batch.binding.stored:
            if own := self.of_scope(every, scope):
                cached = batch.item if scope == "item" else batch.user
                assert cached is not None
                table = stored_tensor(cached, tensor, dtype, len(own))
                stored.update(zip(own, table[cached.rows].T, strict=True))
        for row, index in zip(rows, wanted, strict=True):
            if self._inputs[index].used:
                row[:] = stored[index] if index in stored else read(batch, index)
        return rows

    def _stacked(self, indices: Sequence[int], places: Mapping[str, int], shared: bool) -> Feed:
        """Plain columns of integers, of which there can be hundreds, skip the checks."""
        positions = [-1 if i in self._coders else places[self._inputs[i].name] for i in indices]

        def stack(batch: Batch) -> Array:
            found = map((batch.context if shared else batch.candidates).others.get, positions)
            columns = [
                c if type(c) is np.ndarray and c.ndim == 1 else self._numbers(batch, index)
                for index, c in zip(indices, found, strict=True)
            ]
            return np.array(columns, self._precision).T

        return stack

    def _numbers(self, batch: Batch, index: int) -> Array:
        column, named = self._column(batch, index)
        if index in self._coders:
            return self._coders[index].codes(column, named)
        return as_numbers(column, self._inputs[index].name)

    def _keys(self, batch: Batch, index: int) -> Array:
        return self._coders[index].keys(*self._column(batch, index))

    def _column(self, batch: Batch, index: int) -> tuple[Column, bool]:
        spec = self._inputs[index]
        column = batch.column(spec)
        if isinstance(column, np.ndarray) and column.ndim > 1:
            if column.size != len(column):
                reason = f"expected one value per row, found shape {column.shape[1:]}"
                raise InputError(reason, column=spec.name)
            column = column.reshape(-1)
        named = batch.candidates.names is not None or spec.name in batch.binding.context
        if not named and index in self._coders:
            self._coders[index].check_unambiguous(column, batch.candidates)
        return column, named


def stored_tensor(cached: Cached, name: str, dtype: np.dtype[Any], width: int) -> Array:
    table = cached.tensors.get(name)
    if (
        table is None
        or table.dtype != dtype
        or table.shape[1:] != (width,)
        or not table.flags.c_contiguous
    ):
        raise ModelError(f"the id table's {name} do not fit the trees; compile the model again")
    return table


def stored_feeds(scope: StoredScope, columns: int) -> list[Feed]:
    """The table of bins, and the rows wanted."""
    cached: Callable[[Batch], Cached] = attrgetter(scope)
    return [
        lambda batch: stored_tensor(cached(batch), "bins", _BYTES, columns),
        lambda batch: np.ascontiguousarray(cached(batch).rows, _INTEGERS),
    ]


def _matrix_feed(frame: str, example: Array) -> Feed:
    """The trainers, too, read a matrix of any type but float64 as float32."""
    matrix: Feed = attrgetter(f"{frame}.matrix")
    return matrix if example.dtype.char in "fd" else lambda batch: matrix(batch).astype(np.float32)
