"""Stores the distribution of each input in a sample, for a server to measure drift against."""

from dataclasses import replace

import numpy as np

from shortlist.errors import InputError
from shortlist.inputs.binding import Binding, Names, bind
from shortlist.inputs.casts import as_numbers
from shortlist.inputs.frame import EMPTY, Array, Frame
from shortlist.inputs.layout import Layout
from shortlist.runtime.bundle import Bundle
from shortlist.runtime.engine import Batch
from shortlist.runtime.health import BINS, REFERENCE, InputHealth, Reference, empty_reference
from shortlist.runtime.kinds import open_engine
from shortlist.runtime.structures import write_structure
from shortlist.schema import Schema


def with_reference(bundle: Bundle, sample: Frame) -> Bundle:
    """`sample` has rows like those that will be scored. It need not have every input."""
    batch = Batch(sample.rows, _binding(bundle.schema, sample), sample, EMPTY)
    inputs = bundle.schema.inputs
    engine = open_engine(bundle) if any(spec.dtype == "category" for spec in inputs) else None
    _require_readable(bundle.schema, batch, engine)
    health, reference = InputHealth(bundle, engine), empty_reference(len(inputs))
    for indices, numbers in health.numbers(batch):
        for index, values in zip(indices, numbers.T, strict=True):
            if len(present := values[~np.isnan(values)]):
                reference.ranges[index] = present.min(), present.max()
                reference.edges[index] = _deciles(present)
    for index, survey in health.categories(batch):
        keys, counts = np.unique(survey.keys[~survey.missing], return_counts=True)
        reference.categories[index] = keys[np.argsort(-counts, kind="stable")]
    # The sample is counted as requests will be, so the two cannot differ by method.
    counts = InputHealth(_holding(bundle, reference), engine).count(batch, sample.rows).bins
    sampled = ~np.isnan(reference.ranges[:, 0])
    sampled[list(reference.categories)] = True
    return _holding(bundle, replace(reference, bins=counts * sampled[:, None]))


def _holding(bundle: Bundle, reference: Reference) -> Bundle:
    return replace(bundle, files={**bundle.files, **write_structure(reference, REFERENCE)})


def _binding(schema: Schema, sample: Frame) -> Binding:
    if positions := Names(sample.names or ()).positions(schema.inputs):
        return Binding(positions, {}, frozenset())
    try:
        return bind(schema, Layout(sample.names, sample.width, ordered=sample.ordered))
    except InputError as error:
        raise InputError(f"sample: {error}") from None


def _require_readable(schema: Schema, batch: Batch, engine: object) -> None:
    """A server skips a column that it cannot count. Here that would lose its reference unsaid."""
    try:
        for index, spec in enumerate(schema.inputs):
            if spec.used and spec.name in batch.binding.candidates:
                if spec.dtype != "category":
                    as_numbers(batch.column(spec), spec.name)
                elif hasattr(engine, "survey"):
                    engine.survey(batch, index)
    except InputError as error:
        raise InputError(f"sample: {error}") from None


def _deciles(values: Array) -> Array:
    """A value that takes up several gets a bin to itself, so a shift away from it always shows."""
    edges = np.sort(values)[np.arange(1, BINS) * len(values) // BINS]
    first_of_several = np.append(edges[:-1] == edges[1:], False) & np.append(
        True, edges[1:] > edges[:-1]
    )
    return np.where(first_of_several, np.nextafter(edges, -np.inf), edges)
