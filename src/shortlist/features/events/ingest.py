"""Loads a file of past events into a server or a store."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from shortlist.features.events.batch import read_events
from shortlist.features.events.files import EventFile
from shortlist.features.serving.messages import Receipt, receipt_for
from shortlist.features.state.feature_state import State
from shortlist.inputs.frame import Frame
from shortlist.progress import progress

BATCH_EVENTS = 5_000


@dataclass(frozen=True)
class Ingested:
    recorded: int
    duplicates: int
    incomplete: int
    """Events that lacked a field that a counter of their action is by."""
    newest: float | None
    """The time of the latest event, as it was recorded."""
    actions: frozenset[str]


def ingest(file: EventFile, record: Callable[[Frame], Receipt], shift_to_now: bool) -> Ingested:
    """The file is read twice, so that nothing is recorded from one that has a bad row."""
    newest, recorded, duplicates, incomplete = None, 0, 0, 0
    actions: frozenset[str] = frozenset()
    with progress("checking", file.table.size) as advance:
        for _, events, size in file.batches():
            actions |= events.actions
            if len(events):
                newest = max(newest or 0.0, float(events.times.max()))
            advance(size)
    shift = (time.time() - newest) // 1 if shift_to_now and newest is not None else 0.0
    with progress("recording", file.table.size) as advance:
        for frame, _, size in file.batches(shift):
            for start in range(0, frame.rows, BATCH_EVENTS):
                receipt = record(
                    frame.take(np.arange(start, min(start + BATCH_EVENTS, frame.rows)))
                )
                recorded, duplicates = recorded + receipt.recorded, duplicates + receipt.duplicates
                incomplete += receipt.incomplete
            advance(size)
    newest = None if newest is None else newest + shift
    return Ingested(recorded, duplicates, incomplete, newest, actions)


def recorder(state: State) -> Callable[[Frame], Receipt]:
    """Records as a client does, but straight into the store."""

    def record(frame: Frame) -> Receipt:
        events = read_events(frame, state.declarations)
        return receipt_for(state.record(events), events.lacking(state.declarations))

    return record
