"""Counts the requests that a served version answers or refuses."""

from bisect import bisect_left

from shortlist import errors
from shortlist.inputs.request import Request
from shortlist.monitoring import CounterMetric
from shortlist.monitoring.board import BOARD, Lifetime
from shortlist.results import Scores
from shortlist.server.telemetry import logs
from shortlist.server.telemetry.agreement import Agreement

_REFUSALS: dict[type[BaseException], str] = {
    errors.TooLargeError: "too_large",
    errors.InputError: "invalid",
    errors.NotFoundError: "not_found",
    errors.UnauthenticatedError: "unauthenticated",
    errors.ForbiddenError: "forbidden",
    errors.OverloadedError: "overloaded",
    errors.ExpiredError: "expired",
    errors.UnavailableError: "unavailable",
    Exception: "error",
    BaseException: "cancelled",
}
_SLOTS_OF_ERRORS: dict[type[BaseException], int] = {}
STATUSES = ("ok", *_REFUSALS.values())
BOUNDS = tuple(float(f"{step}e{power}") for power in range(-5, 1) for step in (1, 2.5, 5))
"""Of the histograms' buckets, in seconds."""

# A version's record: a count for each status, then these. A histogram is its buckets, then its sum.
OK = 0
QUEUE = len(STATUSES)
SUM = len(BOUNDS) + 1
COMPUTE = QUEUE + SUM + 1
_SHADOW = COMPUTE + SUM + 1
SHADOWED, SHADOW_FAILED, SHADOW_SKIPPED, SHADOW_GAP = range(_SHADOW, _SHADOW + 4)
COMPARED, OVERLAP, CORRELATION, _SLOTS = range(_SHADOW + 4, _SHADOW + 8)
_FADING = 0.999
"""Each comparison with a shadow lowers the weight of those before, so about 1,000 count."""

_DOCUMENTS = CounterMetric("documents", "Candidates scored.", "model")
_FRESH = CounterMetric("fresh_profiles", "Ids scored from a profile in the request.", "model")
_UNKNOWN = CounterMetric("unknown_ids", "Ids that had no profile.", "model")
_FLAGGED = CounterMetric("flagged_replies", "Replies that were less than the full answer.", "model")
_FLAGS = CounterMetric("reply_flags", "Replies that carried each flag.", "model", "flag")


def status_of(error: BaseException) -> str:
    return STATUSES[_slot_of(type(error))]


def _slot_of(error: type[BaseException]) -> int:
    if error not in _SLOTS_OF_ERRORS:
        kinds = enumerate(_REFUSALS, 1)
        _SLOTS_OF_ERRORS[error] = next(slot for slot, kind in kinds if issubclass(error, kind))
    return _SLOTS_OF_ERRORS[error]


class Meter:
    """One version's counts. `Meter()` counts the requests that were refused before they had one."""

    def __init__(self, model: str = "", version: str = "") -> None:
        self._model, self._key = model, ("version", model, version)
        self.slots = BOARD.open(self._key, _SLOTS, Lifetime.OWNER if model else Lifetime.SERVER)
        if model:
            self._documents = _DOCUMENTS.cell(model)
            for metric in _FRESH, _UNKNOWN, _FLAGGED:
                metric.add(0, model)

    def answered(self, request: Request, scores: Scores, waited: float, took: float) -> None:
        """`request` is as it was scored, with its live features. The times are in seconds."""
        slots = self.slots
        slots[OK] += 1
        slots[QUEUE + bisect_left(BOUNDS, waited)] += 1
        slots[QUEUE + SUM] += waited
        slots[COMPUTE + bisect_left(BOUNDS, took)] += 1
        slots[COMPUTE + SUM] += took
        self._documents[0] += len(scores.values)
        if scores.fresh or scores.unknown or scores.flags:
            _FRESH.add(scores.fresh, self._model)
            _UNKNOWN.add(scores.unknown, self._model)
            _FLAGGED.add(bool(scores.flags), self._model)
            for flag in set(scores.flags):
                _FLAGS.add(1, self._model, flag)

    def refused(self, error: BaseException) -> None:
        self.slots[_slot_of(type(error))] += 1
        if logs.debugging():
            logs.debug("call_refused", status=status_of(error), reason=str(error))

    def shadowed(self, agreement: Agreement) -> None:
        slots = self.slots
        if agreement.overlap is not None and agreement.correlation is not None:
            slots[COMPARED] = _FADING * slots[COMPARED] + 1
            slots[OVERLAP] = _FADING * slots[OVERLAP] + agreement.overlap
            slots[CORRELATION] = _FADING * slots[CORRELATION] + agreement.correlation
        slots[SHADOW_GAP] += agreement.gap
        slots[SHADOWED] += 1

    def close(self) -> None:
        BOARD.close(self._key)
