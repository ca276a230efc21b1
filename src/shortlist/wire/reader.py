"""Reads requests, without parsing again what it has seen around a matrix before."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from shortlist.inputs.frame import EMPTY, Frame
from shortlist.inputs.request import Call, Request
from shortlist.wire.requests import leading_matrix, read_call

_FORMS = 1024
_FORM_BYTES = 8 << 10


@dataclass(frozen=True, slots=True)
class _Form:
    """All of a call that has no data but its matrix, except for the matrix's values."""

    call: Call
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    names: tuple[str, ...] | None


class CallReader:
    def __init__(self, max_candidates: int) -> None:
        self._max_candidates = max_candidates
        self._forms: dict[tuple[bytes, bytes], _Form] = {}

    def read(self, data: bytes) -> Call:
        start, end, _ = leading_matrix(data) or (0, 0, 0)
        if not start or len(data) - end > _FORM_BYTES:
            return read_call(data, self._max_candidates)
        around = data[:start], data[end:]
        form = self._forms.get(around)
        if form is None:
            call = read_call(data, self._max_candidates)
            self._remember(around, call, data)
            return call
        matrix = np.ndarray(form.shape, form.dtype, data, start, form.strides)
        call, like = form.call, form.call.request
        frame = Frame(len(matrix), matrix, form.names)
        request = Request(frame, EMPTY, None, None, None, like.raw, like.stages)
        return Call(call.model, request, call.version, call.top_k, call.output)

    def _remember(self, around: tuple[bytes, bytes], call: Call, data: bytes) -> None:
        request, frame = call.request, call.request.candidates
        matrix, rest = frame.matrix, (request.ids, request.user, request.items)
        rest += request.exclude, request.pin, request.request_id or request.explain or None  # type: ignore[assignment]
        if frame.others or request.context.width or any(part is not None for part in rest):
            return
        if (
            matrix is None
            or not frame.ordered
            or not np.may_share_memory(matrix, np.frombuffer(data, np.uint8))
        ):
            return
        if len(self._forms) == _FORMS:
            self._forms.clear()
        options = Request(EMPTY, raw=request.raw, stages=request.stages)
        bare = Call(call.model, options, call.version, call.top_k, call.output)
        self._forms[around] = _Form(bare, matrix.shape, matrix.strides, matrix.dtype, frame.names)
