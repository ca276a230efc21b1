"""Turns totals and queue entries into features. Serving and replay both end here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from shortlist.errors import InputError
from shortlist.features.declarations import Counter, Feature, Rate, Selection, Session
from shortlist.features.state.keys import ABSENT, Texts, as_codes, spelled
from shortlist.inputs.frame import Array, Column
from shortlist.inputs.ids import Ids, as_ids

WATCH_STEPS = np.array([1, 3, 7, 15, 30, 60, 120], np.float32)
"""In seconds."""
UNKNOWN_ENTRY = "session_item_unknown"
"""The flag of a reply whose model got padding in place of an entry of a session."""


class ItemAttributes(Protocol):
    """Attributes of items by id. A model compiled with `attributes` is one."""

    @property
    def attribute_names(self) -> tuple[str, ...]: ...

    def attributes(self, names: Sequence[str], ids: Ids) -> tuple[Mapping[str, Column], Array]: ...


@dataclass(slots=True)
class Recent:
    """The latest entries of a queue along the last axis, newest first."""

    entries: Array
    filled: Array
    """False past the end of the queue."""
    texts: Texts
    carried: Callable[[str], Array]
    """Gives the attribute of this name that each entry's event carried."""


@dataclass(slots=True)
class Facts:
    """What was known at a time. An array has an axis for rows unless it is the same for all."""

    now: float | Array
    totals: Mapping[str, Array]
    """By the counter's name."""
    recent: Mapping[str, Recent]
    """By action."""


def feature_values(selection: Selection, facts: Facts, catalog: ItemAttributes) -> dict[str, Array]:
    """A session that holds text ids is text."""
    features = selection.features.items()
    return {name: feature_value(name, feature, facts, catalog) for name, feature in features}


def feature_value(
    name: str,
    feature: Feature,
    facts: Facts,
    catalog: ItemAttributes,
    flags: set[str] | None = None,
) -> Array:
    """With `flags` the value is for a model: always numbers, with a flag if padding stands in."""
    if isinstance(feature, Counter):
        return facts.totals[name]
    if isinstance(feature, Rate):
        return _rate(feature, facts.totals)
    recent = facts.recent[feature.action]
    entries, filled = recent.entries[..., : feature.length], recent.filled[..., : feature.length]
    known = filled
    if feature.attribute:
        values, known = _attribute(feature, recent, catalog)
    elif feature.value != "item":
        values = np.where(filled, _entry_values(feature.value, entries, facts.now), feature.pad)
    elif recent.texts and flags is None:
        values = np.full(filled.shape, "", object)
        values[filled] = spelled(entries["item"][filled], recent.texts)
    else:
        if recent.texts:
            known = filled & ~np.isin(entries["item"], list(recent.texts))
        values = np.where(known, entries["item"], feature.pad)
    if flags is not None and known is not filled and (known != filled).any():
        flags.add(UNKNOWN_ENTRY)
    return values


def session_codes(session: Session, facts: Facts, catalog: ItemAttributes) -> Array:
    """The code of each entry's item or attribute, and ABSENT where there is none."""
    recent = facts.recent[session.action]
    items, filled = recent.entries["item"][: session.length], recent.filled[: session.length]
    codes = np.where(filled, items, ABSENT)
    if name := session.attribute:
        found, known = catalog.attributes([name], _ids(items[filled], recent.texts))
        codes[filled] = as_codes(found[name], name)
        if not known.all():
            carried = recent.carried(name)[: session.length][filled]
            kept = np.where(carried["real"] == carried["whole"], carried["whole"], ABSENT)
            codes[filled] = np.where(known, codes[filled], kept)
    return codes


def _rate(rate: Rate, totals: Mapping[str, Array]) -> Array:
    above = totals[rate.numerator] + np.float64(rate.prior * rate.weight)
    below = totals[rate.denominator] + np.float64(rate.weight)
    rates = np.full(np.broadcast(above, below).shape, rate.prior, np.float32)
    np.divide(above, below, out=rates, where=below != 0)
    return rates


def _entry_values(value: str, entries: Array, now: float | Array) -> Array:
    if value == "code":
        watched = WATCH_STEPS.searchsorted(entries["watch_time"], "right")
        codes: Array = 1 + entries["flags"] + 8 * (entries["plays"] > 1) + 16 * watched
        return codes
    if value == "age":
        ages: Array = np.expand_dims(now, -1) - entries["time"]
        return ages.clip(0).astype(np.float32)
    if value == "mask":
        return np.ones(entries.shape, np.float32)
    stored: Array = entries[value]
    return stored.astype(np.int64) if value == "plays" else stored


def _ids(items: Array, texts: Texts) -> Ids:
    return as_ids(spelled(items, texts)) if texts else items


def _attribute(session: Session, recent: Recent, catalog: ItemAttributes) -> tuple[Array, Array]:
    """The values, and where one is known: from the catalog, or else from the entry's event."""
    name, length = str(session.attribute), session.length
    items, filled = recent.entries["item"][..., :length], recent.filled[..., :length]
    columns, stored = catalog.attributes([name], _ids(items[filled], recent.texts))
    if not isinstance(found := columns[name], np.ndarray):
        raise InputError(f"a session holds numbers, but the item attribute {name!r} is text")
    kind = np.result_type(found, np.min_scalar_type(session.pad)) if session.pad else found.dtype
    values = np.full(items.shape + found.shape[1:], session.pad, kind)
    if np.count_nonzero(stored) == len(stored):
        values[filled] = found
        return values, filled
    known = filled.copy()
    known[filled] = stored
    values[known] = found[stored]
    if found.ndim == 1:
        carried = recent.carried(name)[..., :length]
        given = carried["real" if kind.kind == "f" else "whole"].astype(kind)
        fits = ~np.isnan(given) if kind.kind == "f" else given == carried["real"]
        values = np.where(filled & ~known & fits, given, values)
        known |= filled & fits
    return values, known
