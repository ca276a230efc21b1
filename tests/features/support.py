"""Writes and reads a state without a server."""

import time

import numpy as np

from shortlist.features.declarations import declare
from shortlist.features.events.checking import read_events
from shortlist.features.events.frames import event_frame
from shortlist.features.item_attributes import as_catalog
from shortlist.features.state.feature_state import State
from shortlist.features.state.keys import as_codes, code_of
from shortlist.features.state.lookup import Lookup, LookupPlan
from shortlist.features.state.stores import open_store
from shortlist.features.values import feature_values
from shortlist.inputs.ids import as_ids

TOML = """
session.viewed = {action = "view", length = 500, pad = -1}
counter.by_item = {action = "view", by = "item", window = "1d"}
counter.by_pair = {action = "view", by = ["user", "item"], window = "1d"}
counter.all = {action = "view", by = [], window = "1d"}
"""
DECLARED = declare(TOML)


def open_at(place, toml=TOML, cold=None):
    declared = declare(toml)
    return State(
        declared, open_store(str(place), declared), cold and open_store(str(cold), declared)
    )


def event(id, ago=0.0, action="view", user=1, item=7, **fields):
    return {
        "id": id,
        "time": time.time() - ago,
        "user": user,
        "item": item,
        "action": action,
    } | fields


def record(state, events, log=None):
    return state.record(read_events(event_frame(events), state.declarations), log)


def read(state, user=1, ids=(7,), at=None, items=None, **fields):
    selection, fields = state.declarations.everything, {"user": user, "genre": "jazz", **fields}
    codes = {name: np.array(code_of(value)) for name, value in fields.items()}
    lookup = Lookup(LookupPlan(selection), codes | {"item": as_codes(as_ids(ids), "ids")})
    records = state.hot.read(lookup.queues, lookup.counters)
    cold = state.cold and state.cold.read(lookup.queues)
    facts = lookup.facts(records, cold, at or time.time(), at is not None)
    return feature_values(selection, facts, as_catalog(items))
