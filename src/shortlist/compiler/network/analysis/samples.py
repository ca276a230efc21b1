"""Rows to trace, verify and calibrate with: the user's own where there are any."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from shortlist.compiler.network.source.inputs import Port
from shortlist.compiler.profiles.roles import Roles
from shortlist.errors import InputError
from shortlist.inputs.binding import Names
from shortlist.inputs.casts import as_tensor
from shortlist.inputs.frame import Array, Frame
from shortlist.runtime.network.settings import LENGTH, Limits
from shortlist.schema import Input

Rows = dict[str, Array]


def read_profiles(ports: Sequence[Port], roles: Roles) -> Rows:
    """A bad column is left out, unless its length is needed. Building the table reports it."""
    tables = {"user": roles.users, "item": roles.items}
    found = {}
    for port in ports:
        try:
            column = read_column(tables.get(port.spec.scope), port.spec)
        except InputError:
            if -1 in port.spec.shape:
                raise
            continue
        if column is not None and len(column):
            found[port.spec.name] = column
    return found


def read_column(table: Frame | None, spec: Input) -> Array | None:
    if table is None or (position := Names(table.names or ()).find(spec.name)) is None:
        return None
    return as_tensor(table.column(position), spec)


def pin_lengths(ports: Sequence[Port], profiles: Rows) -> list[Port]:
    """A stored vector has the length that its table gives it."""
    return [
        replace(port, spec=replace(port.spec, shape=profiles[port.spec.name].shape[1:]))
        if port.spec.name in profiles
        else port
        for port in ports
    ]


def filled(ports: Sequence[Port], rows: int, value: int, length: int = LENGTH) -> Rows:
    return {
        port.spec.name: np.full((rows, *_shape(port.spec, length)), value, port.spec.dtype)
        for port in ports
    }


def drawn(ports: Sequence[Port], limits: Mapping[str, Limits], profiles: Rows, rows: int) -> Rows:
    """Real profiles, and random values for the other inputs. Every embedding id is valid."""
    rng = np.random.default_rng(0)
    sample = {}
    for spec in (port.spec for port in ports):
        real = profiles.get(spec.name)
        if real is None:
            values = rng.random((rows, *_shape(spec, LENGTH)))
            values = (values if "float" in spec.dtype else values.round()).astype(spec.dtype)
        else:
            values = real[np.arange(rows) % len(real)]
        if (bounds := limits.get(spec.name)) is not None:
            flat = values.reshape(rows, -1)
            columns = slice(None) if bounds.columns is None else list(bounds.columns)
            ids = flat[:, columns]
            keep = (ids >= bounds.low) & (ids < bounds.high) & (real is not None)
            made_up = rng.integers(bounds.low, bounds.high, ids.shape)
            made_up[1] = bounds.low  # An empty history.
            flat[:, columns] = np.where(keep, ids, made_up)
        sample[spec.name] = values
    return sample


def source_feed(ports: Sequence[Port], rows: Rows) -> Rows:
    """The rows as the source graph takes them."""
    feed = {}
    for port in ports:
        values = rows[port.spec.name]
        once = values[:1] if port.has_axis else values[0, ...]
        feed[port.spec.name] = values if port.batched else once
    return feed


def _shape(spec: Input, length: int) -> tuple[int, ...]:
    return tuple(length if size == -1 else size for size in spec.shape)
