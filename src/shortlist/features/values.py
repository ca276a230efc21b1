"""Turns totals and queue entries into features. Serving and replay both end here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from shortlist.features.declarations import Counter, Rate, Selection, Session
from shortlist.features.state.keys import Texts, spelled
from shortlist.inputs.frame import Array, Column
from shortlist.inputs.ids import as_ids

WATCH_STEPS = (1, 3, 7, 15, 30, 60, 120)
"""In seconds."""


class ItemAttributes(Protocol):
    """Attributes of items by id. A model compiled with `attributes` is one."""

    @property
    def attribute_names(self) -> tuple[str, ...]: ...

    def attributes(self, names: Sequence[str], ids: Column) -> tuple[dict[str, Array], Array]: ...


@dataclass(frozen=True)
class Recent:
    """The latest entries of a queue along the last axis, newest first."""

    entries: Array
    filled: Array
    """False past the end of the queue."""
    texts: Texts


@dataclass(frozen=True)
class Facts:
    """What was known at a time. An array has an axis for rows unless it is the same for all."""

    now: float | Array
    totals: Mapping[str, Array]
    """By the counter's name."""
    recent: Mapping[str, Recent]
    """By action."""


def feature_values(
    selection: Selection, facts: Facts, catalog: ItemAttributes, text: bool = True
) -> dict[str, Array]:
    """With `text`, a session that holds text ids is text. Without, those entries are padding."""
    values = {}
    for name, feature in selection.features.items():
        if isinstance(feature, Counter):
            values[name] = facts.totals[name]
        elif isinstance(feature, Rate):
            values[name] = _rate(feature, facts.totals)
        else:
            values[name] = _session(feature, facts, catalog, text)
    return values


def _rate(rate: Rate, totals: Mapping[str, Array]) -> Array:
    above = totals[rate.numerator] + np.float64(rate.prior * rate.weight)
    below = totals[rate.denominator] + np.float64(rate.weight)
    rates = np.full(np.broadcast(above, below).shape, rate.prior, np.float32)
    np.divide(above, below, out=rates, where=below != 0)
    return rates


def _session(session: Session, facts: Facts, catalog: ItemAttributes, text: bool) -> Array:
    recent = facts.recent[session.action]
    entries, filled = recent.entries[..., : session.length], recent.filled[..., : session.length]
    if session.attribute:
        return _attribute(session, entries["item"], filled, recent.texts, catalog)
    if session.value == "item" and recent.texts:
        if text:
            ids = np.full(filled.shape, "", object)
            ids[filled] = spelled(entries["item"][filled], recent.texts)
            return ids
        filled = filled & ~np.isin(entries["item"], list(recent.texts))
    return np.where(filled, _entry_values(session.value, entries, facts.now), session.pad)


def _entry_values(value: str, entries: Array, now: float | Array) -> Array:
    if value == "code":
        watched = np.searchsorted(WATCH_STEPS, entries["watch_time"], "right")
        codes: Array = 1 + entries["flags"] + 8 * (entries["plays"] > 1) + 16 * watched
        return codes
    if value == "age":
        ages: Array = np.expand_dims(now, -1) - entries["time"]
        return ages.clip(0).astype(np.float32)
    if value == "mask":
        return np.ones(entries.shape, np.float32)
    stored: Array = entries[value]
    return stored.astype(np.int64) if value == "plays" else stored


def _attribute(
    session: Session, items: Array, filled: Array, texts: Texts, catalog: ItemAttributes
) -> Array:
    name = str(session.attribute)
    ids = as_ids(spelled(items[filled], texts)) if texts else items[filled]
    found, known = catalog.attributes([name], ids)
    kind = np.result_type(found[name], np.min_scalar_type(session.pad)) if session.pad else None
    values = np.full(items.shape + found[name].shape[1:], session.pad, kind or found[name].dtype)
    places = filled.copy()
    places[filled] = known
    values[places] = found[name][known]
    return values
