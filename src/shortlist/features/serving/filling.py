"""Puts live values into a request, wherever its caller sent none."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from shortlist.errors import InputError, preview
from shortlist.features.declarations import CODES_SUFFIX, Declarations, Selection, Session
from shortlist.features.events.checking import find_field
from shortlist.features.item_attributes import ItemTable, attribute_codes
from shortlist.features.serving.matching import accepted_ids, live_inputs
from shortlist.features.state.keys import ABSENT, as_codes, code_of
from shortlist.features.state.lookup import LookupPlan
from shortlist.features.values import (
    UNKNOWN_ENTRY,
    Facts,
    ItemAttributes,
    feature_value,
    session_codes,
)
from shortlist.inputs.binding import Names, column_at
from shortlist.inputs.frame import EMPTY, Array, Frame
from shortlist.inputs.layout import Layout, PerLayout
from shortlist.inputs.request import Request
from shortlist.schema import Input, Schema

CLIPPED = "counter_clipped"
"""The flag of a reply whose model got a smaller count than the true one."""


@dataclass(frozen=True)
class Gaps:
    """What all requests of one layout lack, and where they keep the keys to look it up by."""

    plan: LookupPlan
    inputs: Mapping[str, Input]
    """By the feature's name, which has CODES_SUFFIX if a pipeline's rules read it."""
    in_columns: Mapping[str, int]
    in_context: Mapping[str, int]
    only_keys: frozenset[int]
    """The places in the context of keys that the model does not take, and would refuse."""
    by_position: tuple[Input, ...] | None
    """What the columns of a bare matrix are."""
    item_key: str

    def codes(self, request: Request, catalog: ItemAttributes) -> dict[str, Array]:
        return {name: self._codes(name, request, catalog) for name in self.plan.selection.fields}

    def _codes(self, name: str, request: Request, catalog: ItemAttributes) -> Array:
        if name == "user" and request.user is not None:
            return np.array(code_of(request.user))
        if name == "item" and request.ids is not None:
            return as_codes(request.ids, "ids")
        if name in self.in_context:
            return as_codes(request.context.column(self.in_context[name]), name).reshape(())
        codes = None
        if name in self.in_columns:
            codes = as_codes(request.candidates.column(self.in_columns[name]), name)
        elif name == "user":
            return np.array(ABSENT)
        # As for an event, what the caller sent comes first, and then the item's attribute.
        for holder in self._holders(name, request, catalog):
            if codes is None or (codes == ABSENT).any():
                found = attribute_codes(holder, name, request.ids)
                codes = found if codes is None else np.where(codes == ABSENT, found, codes)
        if codes is not None:
            return codes
        groups = self.plan.selection.counters.items()
        counters = [counter for by, found in groups if name in by for counter in found]
        advice = "pass ids" if name == "item" else "pass it as a column or in context"
        raise InputError(f"the live features {preview(counters)} are counted by {name!r}; {advice}")

    def _holders(
        self, name: str, request: Request, catalog: ItemAttributes
    ) -> list[ItemAttributes]:
        if request.ids is None or name not in catalog.attribute_names:
            return []
        items = request.items
        if items is None or not items.rows or Names(items.names or ()).find(name) is None:
            return [catalog]
        return [ItemTable(items, self.item_key), catalog]

    def filled(
        self, request: Request, facts: Facts, catalog: ItemAttributes, flags: set[str]
    ) -> Request:
        """Adds to `flags` wherever a value does not fit its input."""
        shared, own = {}, {}
        for name, spec in self.inputs.items():
            feature = self.plan.selection.features[name.removesuffix(CODES_SUFFIX)]
            if not isinstance(feature, Session):
                value = _counted(feature_value(name, feature, facts, catalog), spec, flags)
                if value.ndim:
                    own[spec.name] = value
                else:
                    shared[spec.name] = value[None]
            elif name.endswith(CODES_SUFFIX):
                shared[spec.name] = session_codes(feature, facts, catalog)[None]
            else:
                value = feature_value(name, feature, facts, catalog, flags)
                shared[spec.name] = _fitted(value, spec, feature.pad, flags)[None]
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


def _fitted(values: Array, spec: Input, pad: int, flags: set[str]) -> Array:
    """An item that is newer than the model's embeddings must not fail its user's every ranking."""
    any_fits = spec.span is None and values.dtype == spec.dtype
    accepted = None if any_fits or values.dtype.kind not in "iu" else accepted_ids(spec)
    if accepted:
        outside = (values < accepted[0]) | (values > accepted[1])
        if np.count_nonzero(outside):
            values = np.where(outside, np.int64(pad), values)
            flags.add(UNKNOWN_ENTRY)
    return values if spec.shape else values.reshape(())


def _counted(values: Array, spec: Input, flags: set[str]) -> Array:
    """A count that picks an embedding stops at the last one."""
    if not spec.dtype.startswith("int"):
        return values
    low, high = spec.span or (0, np.iinfo(spec.dtype).max)
    clipped = values.clip(low, high)
    if (clipped != values).any():
        flags.add(CLIPPED)
    return np.asarray(clipped, np.int64)


class Filler:
    """For one model or pipeline. It holds on to neither, so that a retired version is freed."""

    def __init__(self, declarations: Declarations, schema: Schema, catalog: ItemAttributes) -> None:
        matched = live_inputs(declarations, schema, catalog)
        self._live = any(spec.used for spec in matched.values())
        key = schema.item_key.column if schema.item_key else "item"
        find = partial(_find_gaps, declarations, schema.inputs, matched, key)
        self._gaps, self._shared_gaps = (PerLayout(partial(find, flag)) for flag in (True, False))

    def gaps(self, request: Request) -> Gaps | None:
        """None if there is nothing to fill.

        While the candidates are still to be found, only what all of them share is filled.
        """
        if not self._live or not (request.rows or request.all_items):
            return None
        return (self._shared_gaps if request.all_items else self._gaps)(request.layout)


def _find_gaps(
    declarations: Declarations,
    inputs: tuple[Input, ...],
    matched: Mapping[str, Input],
    item_key: str,
    has_candidates: bool,
    layout: Layout,
) -> Gaps | None:
    names, shared, taken = layout.names, layout.shared, [spec.name for spec in inputs]
    given = Names((*(names or ()), *shared), taken).positions(inputs).keys()
    lacking = {name: spec for name, spec in matched.items() if spec.name not in given}
    by_position = None
    if names is None:
        stored = {"item": layout.has_ids, "user": layout.has_user}
        rest = [i for i in inputs if i.name not in given and not stored.get(i.scope)]
        by_position = tuple(spec for spec in rest if spec not in lacking.values())
        if sum(spec.width for spec in by_position) != layout.width:
            # The matrix has the live inputs too, or a width that the model will refuse.
            return None
        names = tuple(spec.name for spec in by_position for _ in range(spec.width))
    keys = _places(shared, declarations.everything)
    lacking = {
        name: spec
        for name, spec in lacking.items()
        if spec.used and (has_candidates or _fields(declarations, name) <= {"user", *keys})
    }
    if not lacking:
        return None
    selection = declarations.select({name.removesuffix(CODES_SUFFIX) for name in lacking})
    only_keys = frozenset(keys.values()) - set(Names(shared, taken).positions(inputs).values())
    return Gaps(
        LookupPlan(selection),
        lacking,
        _places(names, selection),
        keys,
        only_keys,
        by_position,
        item_key,
    )


def _fields(declarations: Declarations, name: str) -> frozenset[str]:
    return declarations.alone[name.removesuffix(CODES_SUFFIX)].fields


def _places(names: tuple[str, ...], selection: Selection) -> dict[str, int]:
    index = Names(names)
    found = {name: find_field(index, name) for name in selection.fields}
    return {name: place for name, place in found.items() if place is not None}
