"""Decides where in a request each of a model's inputs is."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shortlist.errors import InputError, preview
from shortlist.inputs.casts import as_numbers
from shortlist.inputs.frame import Column, Frame
from shortlist.schema import Input, Schema, Scope, fold


@dataclass(frozen=True, eq=False)
class Binding:
    """Positions by input name. It holds for all requests of one layout, so plans can hang on it."""

    candidates: Mapping[str, int]
    context: Mapping[str, int]
    stored: frozenset[Scope]
    """The scopes whose inputs come from the bundle's tables, by id."""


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


def bind(schema: Schema, candidates: Frame, context: Frame, by_id: frozenset[Scope]) -> Binding:
    """`by_id` holds the scopes for which the request has ids and the model a table.

    A profile that comes whole with the request is used instead of the stored one.
    """
    names = [spec.name for spec in schema.inputs]
    shared = Names(context.names or (), names).positions(schema.inputs)
    if unknown := [n for at, n in enumerate(context.names or ()) if at not in shared.values()]:
        raise InputError(
            f"context has {preview(unknown)}, but the model's inputs are {preview(names)}"
        )
    named = Names(candidates.names or (), names).positions(schema.inputs)
    if twice := shared.keys() & named.keys():
        raise InputError(
            f"{preview(sorted(twice))} given both as a column and in context; keep one"
        )

    given = shared.keys() | named.keys()
    stored = frozenset(
        s for s in by_id if not any(i.name in given and i.used for i in schema.scoped(s))
    )
    wanted = [i for i in schema.inputs if i.name not in shared and i.scope not in stored]
    if candidates.names is None or (not schema.named and not named and candidates.width):
        return Binding(_by_position(wanted, candidates), shared, stored)
    if not schema.named and len(named) < len(wanted) == candidates.width:
        raise InputError(
            f"the model has no feature names, and the columns {preview(candidates.names)} only "
            f"partly match its numbering {preview(names)}; pass a bare matrix, or rename them all"
        )
    if missing := [spec for spec in wanted if spec.used and spec.name not in named]:
        raise InputError(_missing(missing, candidates.names, by_id))
    return Binding({i.name: named[i.name] for i in wanted if i.name in named}, shared, stored)


def _by_position(wanted: Sequence[Input], frame: Frame) -> dict[str, int]:
    positions, width = {}, 0
    for spec in wanted:
        if -1 in spec.shape:
            raise InputError("has no fixed length, so it must be given by name", column=spec.name)
        positions[spec.name] = width
        width += spec.width
    if width != frame.width:
        raise InputError(
            f"expected {width} columns ({preview(positions)}), found {frame.width}; "
            "give them in that order, or by name"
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
