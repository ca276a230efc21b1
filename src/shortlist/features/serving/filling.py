"""Puts live values into a request, wherever its caller sent none."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from shortlist.errors import InputError, preview
from shortlist.features.declarations import Declarations, Selection, Session
from shortlist.features.events.batch import find_field
from shortlist.features.item_attributes import attribute_codes
from shortlist.features.serving.matching import accepted_ids, live_inputs
from shortlist.features.state.keys import ABSENT, as_codes, code_of
from shortlist.features.values import ItemAttributes
from shortlist.inputs.binding import Names, column_at
from shortlist.inputs.frame import EMPTY, Array, Frame
from shortlist.inputs.request import Request
from shortlist.schema import Input, Schema

LAYOUTS = 32


@dataclass(frozen=True)
class Gaps:
    """What all requests of one layout lack, and where they keep the keys to look it up by."""

    selection: Selection
    inputs: Mapping[str, Input]
    """By the feature's name."""
    in_columns: Mapping[str, int]
    in_context: Mapping[str, int]
    only_keys: frozenset[int]
    """The places in the context of keys that the model does not take, and would refuse."""
    by_position: tuple[Input, ...] | None
    """What the columns of a bare matrix are."""

    def codes(self, request: Request, catalog: ItemAttributes) -> dict[str, Array]:
        return {name: self._codes(name, request, catalog) for name in self.selection.fields}

    def _codes(self, name: str, request: Request, catalog: ItemAttributes) -> Array:
        if name == "user" and request.user is not None:
            return np.array(code_of(request.user))
        if name == "item" and request.ids is not None:
            return as_codes(request.ids, "ids")
        if name in self.in_context:
            return as_codes(request.context.column(self.in_context[name]), name).reshape(())
        if name in self.in_columns:
            return as_codes(request.candidates.column(self.in_columns[name]), name)
        if name == "user":
            return np.array(ABSENT)
        if name in catalog.attribute_names and request.ids is not None:
            return attribute_codes(catalog, name, request.ids)
        counters = [c for by, found in self.selection.counters.items() if name in by for c in found]
        advice = "pass ids" if name == "item" else "pass it as a column or in context"
        raise InputError(f"the live features {preview(counters)} are counted by {name!r}; {advice}")

    def filled(self, request: Request, values: Mapping[str, Array]) -> Request:
        shared, own = {}, {}
        for name, spec in self.inputs.items():
            feature, value = self.selection.features[name], values[name]
            if isinstance(feature, Session):
                shared[spec.name] = _fitted(value, spec, feature.pad)[None]
            elif value.ndim:
                own[spec.name] = _counted(value, spec)
            else:
                shared[spec.name] = _counted(value, spec)[None]
        candidates, context = self._named(request.candidates), request.context
        if self.only_keys:
            kept = [p for p in enumerate(context.names or ()) if p[0] not in self.only_keys]
            context = EMPTY.extended({name: context.column(at) for at, name in kept}, 1)
        return replace(
            request,
            candidates=candidates.extended(own, request.rows) if own else candidates,
            context=context.extended(shared, 1) if shared else context,
        )

    def _named(self, frame: Frame) -> Frame:
        if self.by_position is None:
            return frame
        if not any(spec.shape for spec in self.by_position):
            return replace(frame, names=tuple(spec.name for spec in self.by_position))
        starts = np.cumsum([0, *(spec.width for spec in self.by_position)]).tolist()
        pairs = zip(self.by_position, starts, strict=False)
        return EMPTY.extended({i.name: column_at(frame, at, i) for i, at in pairs}, frame.rows)


def _fitted(values: Array, spec: Input, pad: int) -> Array:
    """An item that is newer than the model's embeddings must not fail its user's every request."""
    any_fits = spec.span is None and values.dtype == spec.dtype
    if not any_fits and values.dtype.kind in "iu" and (accepted := accepted_ids(spec)):
        values = np.where((values < accepted[0]) | (values > accepted[1]), np.int64(pad), values)
    return values if spec.shape else values.reshape(())


def _counted(values: Array, spec: Input) -> Array:
    """A count that picks an embedding stops at the last one."""
    if not spec.dtype.startswith("int"):
        return values
    low, high = spec.span or (0, np.iinfo(spec.dtype).max)
    return np.asarray(values.clip(low, high), np.int64)


class Filler:
    """For one model or pipeline. It holds on to neither, so that a retired version is freed."""

    def __init__(self, declarations: Declarations, schema: Schema, catalog: ItemAttributes) -> None:
        matched = live_inputs(declarations, schema, catalog)
        self._live = {name: spec for name, spec in matched.items() if spec.used}
        self._gaps = lru_cache(LAYOUTS)(partial(_find_gaps, declarations, schema.inputs, matched))

    def gaps(self, request: Request) -> Gaps | None:
        """None if there is nothing to fill."""
        if not self._live or not request.rows:
            return None
        by_id = request.ids is not None, request.user is not None
        frame = request.candidates
        return self._gaps(frame.names, frame.width, request.context.names or (), by_id)


def _find_gaps(
    declarations: Declarations,
    inputs: tuple[Input, ...],
    matched: Mapping[str, Input],
    names: tuple[str, ...] | None,
    width: int,
    shared: tuple[str, ...],
    by_id: tuple[bool, bool],
) -> Gaps | None:
    taken = [spec.name for spec in inputs]
    given = Names((*(names or ()), *shared), taken).positions(inputs).keys()
    lacking = {name: spec for name, spec in matched.items() if spec.name not in given}
    by_position = None
    if names is None:
        stored = {"item": by_id[0], "user": by_id[1]}
        rest = [i for i in inputs if i.name not in given and not stored.get(i.scope)]
        by_position = tuple(spec for spec in rest if spec not in lacking.values())
        if sum(spec.width for spec in by_position) != width:
            # The matrix has the live inputs too, or a width that the model will refuse.
            return None
        names = tuple(spec.name for spec in by_position for _ in range(spec.width))
    lacking = {name: spec for name, spec in lacking.items() if spec.used}
    if not lacking:
        return None
    selection = declarations.select(lacking)
    in_context = _places(shared, selection)
    modelled = set(Names(shared, taken).positions(inputs).values())
    only_keys = frozenset(_places(shared, declarations.everything).values()) - modelled
    return Gaps(selection, lacking, _places(names, selection), in_context, only_keys, by_position)


def _places(names: tuple[str, ...], selection: Selection) -> dict[str, int]:
    index = Names(names)
    found = {name: find_field(index, name) for name in selection.fields}
    return {name: place for name, place in found.items() if place is not None}
