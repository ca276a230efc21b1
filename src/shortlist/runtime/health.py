"""Counts how the values that a request carries compare with what the model expects.

Inputs that are stored by id are not counted, since a request does not carry them.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Protocol, cast

import numpy as np
from pydantic import ConfigDict, with_config

from shortlist.errors import InputError, ModelError
from shortlist.inputs.casts import as_numbers
from shortlist.inputs.frame import Array
from shortlist.runtime.bundle import Bundle
from shortlist.runtime.engine import Batch
from shortlist.runtime.structures import has_structure, is_array, read_structure

BINS = 10
REFERENCE = "reference"
"""The name of the reference's files in a bundle."""
_ROWS = 64
_FEWEST_VALUES = 100
"""With fewer, chance alone would look like drift."""


@dataclass(frozen=True)
class InputCounts:
    """int64 arrays, indexed like the schema's inputs. Each element of a vector is a value."""

    values: Array
    missing: Array
    outside: Array
    unseen: Array
    bins: Array
    """Shape (inputs, BINS), of the values that are not missing. Zeros without a reference."""

    def __add__(self, other: "InputCounts") -> "InputCounts":
        return InputCounts(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))


@dataclass(frozen=True)
class CategorySurvey:
    """For each row of a categorical input."""

    keys: Array
    missing: Array
    unknown: Array
    complete: bool
    """The model lists every category of its training, so an unknown one is unseen."""


class SurveyingEngine(Protocol):
    def survey(self, batch: Batch, index: int) -> CategorySurvey: ...


@with_config(ConfigDict(arbitrary_types_allowed=True))
@dataclass(frozen=True)
class Reference:
    """What the sample given at compile time held, indexed like the schema's inputs."""

    ranges: Array
    """Shape (inputs, 2): the least and the greatest number, or NaN."""
    edges: Array
    """Shape (inputs, BINS - 1). A number's bin is how many of them it exceeds as a float32."""
    categories: dict[int, Array]
    """The keys, commonest first. The first `BINS - 1` have a bin each, and the rest the last."""
    bins: Array


class InputHealth:
    def __init__(self, bundle: Bundle, engine: object) -> None:
        self._bundle, self._inputs, self._engine = bundle, bundle.schema.inputs, engine
        self.has_reference = has_structure(bundle.files, REFERENCE)

    def count(self, batch: Batch, most_rows: int = _ROWS) -> InputCounts:
        """Of up to `most_rows` evenly spread candidates. A value in the context counts once."""
        size = len(self._inputs)
        shapes = [(size,)] * 4 + [(size, BINS)]
        counts = InputCounts(*(np.zeros(shape, np.int64) for shape in shapes))
        if batch.rows > most_rows:
            rows = np.arange(most_rows) * batch.rows // most_rows
            batch = replace(batch, rows=most_rows, candidates=batch.candidates.take(rows))
        if batch.rows:
            for indices, numbers in self.numbers(batch):
                self._count_numbers(counts, indices, numbers)
            for index, survey in self.categories(batch):
                self._count_categories(counts, index, survey)
        return counts

    def drift(self, bins: Array) -> Array:
        """Each input's population stability index: 0.1 is a slight shift and 0.25 a large one.

        It is net of what chance gives on average for so many values, and NaN for too few.
        """
        both = np.stack([bins, self._reference.bins])
        totals = both.sum(axis=2, keepdims=True)
        found, expected = np.maximum(both / np.maximum(totals, 1), 1e-4)
        index = ((found - expected) * np.log(found / expected)).sum(axis=1)
        chance = (np.count_nonzero(both[1], axis=1) - 1) * (1 / np.maximum(totals, 1)).sum(
            axis=(0, 2)
        )
        index = np.maximum(index - chance, 0)
        return np.where((totals[0, :, 0] >= _FEWEST_VALUES) & (totals[1, :, 0] > 0), index, np.nan)

    def numbers(self, batch: Batch) -> Iterator[tuple[list[int], Array]]:
        """Some numeric inputs, and a float32 matrix with a column of values for each."""
        sides = (batch.candidates, batch.binding.candidates), (batch.context, batch.binding.context)
        for frame, places in sides:
            in_matrix, plain = frame.matrix_columns(), {}
            loose: dict[int, dict[int, Array]] = {}
            for index, name, is_vector in self._numeric:
                if name not in places:
                    continue
                if not is_vector and places[name] in in_matrix:
                    plain[index] = in_matrix[places[name]]
                    continue
                with suppress(InputError):
                    values = as_numbers(batch.column(self._inputs[index]), name).reshape(-1)
                    loose.setdefault(len(values), {})[index] = values
            if plain and frame.matrix is not None:
                yield list(plain), _narrowed(frame.matrix[:, list(plain.values())])
            for alike in loose.values():
                yield list(alike), _narrowed(np.array(list(alike.values())).T)

    def categories(self, batch: Batch) -> Iterator[tuple[int, CategorySurvey]]:
        for index in self._categorical:
            name = self._inputs[index].name
            if name in batch.binding.candidates or name in batch.binding.context:
                with suppress(InputError):  # The row may be one that was never scored.
                    yield index, cast(SurveyingEngine, self._engine).survey(batch, index)

    def _count_numbers(self, counts: InputCounts, indices: list[int], numbers: Array) -> None:
        at = np.array(indices)
        least, greatest = self._limits[:, at]
        counts.values[at] = len(numbers)
        counts.missing[at] = missing = np.isnan(numbers).sum(axis=0)
        counts.outside[at] = ((numbers < least) | (numbers > greatest)).sum(axis=0)
        if self.has_reference:
            edges = self._reference.edges[at].T.astype(np.float32, order="C")
            above = (numbers[:, None] > edges).sum(axis=0, dtype=np.int32)
            counts.bins[at] = -np.diff(above, axis=0, prepend=[len(numbers) - missing], append=0).T

    def _count_categories(self, counts: InputCounts, index: int, survey: CategorySurvey) -> None:
        keys, unknown = survey.keys[~survey.missing], survey.unknown[~survey.missing]
        counts.values[index], counts.missing[index] = len(survey.keys), survey.missing.sum()
        sampled = self._reference.categories.get(index)
        if survey.complete:
            counts.unseen[index] = unknown.sum()
        elif sampled is not None:
            counts.unseen[index] = np.isin(keys[unknown], sampled, invert=True).sum()
        if sampled is not None:
            common = (keys[:, None] == sampled[: BINS - 1]).sum(axis=0)
            counts.bins[index, : len(common)] = common
            counts.bins[index, -1] = len(keys) - common.sum()

    @cached_property
    def _numeric(self) -> list[tuple[int, str, bool]]:
        used = ((index, spec) for index, spec in enumerate(self._inputs) if spec.used)
        return [(at, spec.name, bool(spec.shape)) for at, spec in used if spec.dtype != "category"]

    @cached_property
    def _categorical(self) -> list[int]:
        found = [
            at for at, spec in enumerate(self._inputs) if spec.used and spec.dtype == "category"
        ]
        return found if hasattr(self._engine, "survey") else []

    @cached_property
    def _limits(self) -> Array:
        """Shape (2, inputs): the range of each, or NaN if it is not known."""
        spans = np.array([spec.span or (np.nan, np.nan) for spec in self._inputs], np.float64).T
        sampled = self._reference.ranges.T
        if self._bundle.kind == "trees":
            # Training data lies on both sides of a border, so the outermost ones are no limits.
            width = np.where(spans[1] > spans[0], spans[1] - spans[0], np.nan)
            spans += np.where(np.isnan(sampled), [-width, width], 0)
        return _narrowed(np.array([np.fmin(spans[0], sampled[0]), np.fmax(spans[1], sampled[1])]))

    @cached_property
    def _reference(self) -> Reference:
        size = len(self._inputs)
        if not self.has_reference:
            return empty_reference(size)
        found = read_structure(Reference, self._bundle.files, REFERENCE)
        shapes = (found.ranges, "f8", 2), (found.edges, "f8", BINS - 1), (found.bins, "i8", BINS)
        if not all(is_array(array, dtype, size, width) for array, dtype, width in shapes):
            raise ModelError(f"{REFERENCE}.json does not fit the model; compile it again")
        return found


def empty_reference(inputs: int) -> Reference:
    ranges, edges = (np.full((inputs, width), np.nan) for width in (2, BINS - 1))
    return Reference(ranges, edges, {}, np.zeros((inputs, BINS), np.int64))


@np.errstate(over="ignore")
def _narrowed(numbers: Array) -> Array:
    return numbers.astype(np.float32)
