"""Metrics for each input of a served model, from a sample of the requests that it scores."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from math import inf, isnan
from time import monotonic, thread_time
from weakref import WeakValueDictionary

import numpy as np
from prometheus_client.core import GaugeMetricFamily

from shortlist.inputs.frame import Array
from shortlist.inputs.request import Request
from shortlist.monitoring.board import BOARD, Key, Lifetime
from shortlist.results import Scores
from shortlist.runtime.bundle import Bundle
from shortlist.runtime.health import BINS
from shortlist.runtime.model import Model
from shortlist.server.telemetry import logs

MAX_INPUTS = 200
"""Of a model with more, only the worst are shown."""
HALF_LIFE_SECONDS = 60.0
"""A sample's weight halves in this time."""
_INTERVAL_SECONDS = 0.05
"""Between one version's samples."""
_TIME_SHARE = 0.004
"""Of a worker's time, the most that the samples of all its versions take."""
_LEAST_WEIGHT = 0.01

_GAUGES = {
    "input_missing_share": "Of an input's recent values, the share that was missing.",
    "input_outside_share": "The share that lay outside the range that the model knows.",
    "input_unseen_share": "The share that was a category which the model has not seen.",
    "input_drift": "Population stability index against the sample given at compile time.",
}
_VALUES, _MISSING, _OUTSIDE, _UNSEEN, _FIRST_BIN = range(5)
"""A record is the time of its last sample, and then these columns with a row for each input."""

_WATCHED: WeakValueDictionary[Key, "WatchedModel"] = WeakValueDictionary()
_rested_at = [0.0]
_made_up = ContextVar("made_up", default=False)


@contextmanager
def unwatched() -> Iterator[None]:
    """For made-up requests, which a pipeline passes to models that are in use."""
    token = _made_up.set(True)
    try:
        yield
    finally:
        _made_up.reset(token)


class WatchedModel(Model):
    """Samples where it scores, so that a stage of a pipeline is seen with its own inputs."""

    def __init__(self, bundle: Bundle) -> None:
        super().__init__(bundle)
        self._due = inf
        self._key: Key = ()

    def watch(self, model: str, version: str, source: str) -> None:
        """Start sampling. `source` tells apart the contents that one version has had."""
        self._key, shape = ("inputs", model, version, source), self._shape()
        record = np.asarray(BOARD.open(self._key, 1 + shape[0] * shape[1], Lifetime.OWNER))
        self._sampled_at, self._counts = record[:1], record[1:].reshape(shape)
        _WATCHED[self._key], self._due = self, 0.0

    def unwatch(self) -> None:
        self._due = inf
        _WATCHED.pop(self._key, None)
        BOARD.close(self._key)

    def evaluate(self, request: Request) -> Scores:
        scores = Model.evaluate(self, request)
        if (now := monotonic()) > self._due and now > _rested_at[0] and not _made_up.get():
            self._sample(request, now)
        return scores

    def measures(self, records: list[Array]) -> Array:
        """From all workers' records: each input's `_GAUGES`, or NaN where one is unknown."""
        counts, now = np.zeros(self._shape()), monotonic()
        for record in records:
            counts += record[1:].reshape(counts.shape) * _fading(now - record[0])
        values = np.where(counts[:, _VALUES] > _LEAST_WEIGHT, counts[:, _VALUES], np.nan)
        found = np.full((len(counts), len(_GAUGES)), np.nan)
        found[:, :3] = counts[:, [_MISSING, _OUTSIDE, _UNSEEN]] / values[:, None]
        categorical = np.array([spec.dtype == "category" for spec in self.schema.inputs], bool)
        found[categorical, 1] = found[~categorical, 2] = np.nan
        if self.health.has_reference:
            found[:, 3] = self.health.drift(counts[:, _FIRST_BIN:])
        return found

    def _shape(self) -> tuple[int, int]:
        return len(self.schema.inputs), _FIRST_BIN + BINS

    def _sample(self, request: Request, now: float) -> None:
        self._due, start = now + _INTERVAL_SECONDS, thread_time()
        try:
            new = self.input_counts(request)
        except Exception:
            self._due = inf  # The caller has its scores, and the fault would only repeat.
            logs.fault("sampling_crashed", model=self._key[1], version=self._key[2])
            return
        self._counts *= _fading(now - self._sampled_at[0])
        self._counts += np.column_stack(
            [new.values, new.missing, new.outside, new.unseen, new.bins]
        )
        self._sampled_at[0] = now
        _rested_at[0] = now + min((thread_time() - start) / _TIME_SHARE, 1.0)


def input_gauges() -> Iterator[GaugeMetricFamily]:
    names = ["model", "version", "input"]
    gauges = [
        GaugeMetricFamily(f"shortlist_{n}", text, labels=names) for n, text in _GAUGES.items()
    ]
    records = defaultdict(list)
    for key, record, _ in BOARD.records("inputs"):
        records[key].append(record)
    # A version that was overwritten is there twice, until its new content replaces the old.
    for key, model in {key[1:3]: (key, m) for key, m in list(_WATCHED.items())[::-1]}.values():
        measures = model.measures(records[key])
        worst = np.argsort(-np.nan_to_num(measures, nan=-1).max(axis=1), kind="stable")
        for at in sorted(worst[:MAX_INPUTS].tolist()):
            for gauge, value in zip(gauges, measures[at].tolist(), strict=True):
                if not isnan(value):
                    gauge.add_metric([*key[1:3], model.schema.inputs[at].name], value)
    yield from gauges


def _fading(seconds: float) -> float:
    return float(0.5 ** (max(seconds, 0) / HALF_LIFE_SECONDS))
