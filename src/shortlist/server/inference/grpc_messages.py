"""ModelInfer's messages to and from bytes. Raw tensors stay in place; the rest is remembered."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from shortlist.errors import InputError
from shortlist.inputs.frame import Frame
from shortlist.inputs.request import Call, Request
from shortlist.server.core import Core
from shortlist.server.grpc.methods import Payload, parse
from shortlist.server.inference.exchange import (
    Envelope,
    Question,
    Reply,
    read_question,
    usable_request_id,
)
from shortlist.server.inference.inputs import check_tensor_count, is_bare_matrix
from shortlist.server.inference.messages import message
from shortlist.server.inference.tensors import InputTensor, describe_output, output_bytes
from shortlist.wire.fields import field_header, fields, tag_of

_Request, _Response = message("ModelInferRequest"), message("ModelInferResponse")
_ID, _RAW_OUTPUT, _RAW_INPUT = 3, 6, 7
_ID_TAG, _RAW_INPUT_TAG = tag_of(_ID), tag_of(_RAW_INPUT)
_MOST_FIELDS = 64
"""Past this many, walking the fields in Python costs more than protobuf's copies."""
_FORMS, _FORM_BYTES = 2048, 512
_field_header = lru_cache(1024)(field_header)

_CONTENTS = {
    "BOOL": "bool_contents",
    "INT8": "int_contents",
    "INT16": "int_contents",
    "INT32": "int_contents",
    "INT64": "int64_contents",
    "UINT8": "uint_contents",
    "UINT16": "uint_contents",
    "UINT32": "uint_contents",
    "UINT64": "uint64_contents",
    "FP64": "fp64_contents",
    "BYTES": "bytes_contents",
}


@dataclass(frozen=True, slots=True)
class _MatrixForm:
    """All of a request that has one bare matrix, except for its id and the matrix's values."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    size: int
    call: Call
    outputs: Sequence[str]
    ranks: bool


class QuestionReader:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._forms: dict[bytes, _MatrixForm] = {}

    def read(self, data: Payload, arrived: float, deadline: float | None) -> Question:
        rest, given_id, raw = _split(data)
        form = self._forms.get(rest) if len(raw) == 1 and len(rest) <= _FORM_BYTES else None
        if form is not None and len(raw[0]) == form.size:
            like, call = form.call.request, form.call
            request = Request(
                Frame(form.shape[0], np.ndarray(form.shape, form.dtype, raw[0])),
                raw=like.raw,
                stages=like.stages,
                deadline=deadline,
                explain=like.explain,
                request_id=given_id and usable_request_id(given_id),
            )
            call = Call(call.model, request, call.version, call.top_k, call.output, False)
            return Question(call, given_id, form.outputs, form.ranks)

        parsed = parse(_Request, rest)
        tensors = _tensors(parsed, raw or parsed.raw_input_contents)
        outputs = {output.name: output.parameters for output in parsed.outputs}
        parameters = _values(parsed.parameters)
        model, version = parsed.model_name, parsed.model_version
        envelope = Envelope(model, version, given_id or parsed.id, outputs, parameters)
        question = read_question(self._core, envelope, tensors, arrived, deadline)
        steady = parameters.keys().isdisjoint(("user", "timeout", "request_id", "all_items"))
        if raw and steady and len(rest) <= _FORM_BYTES and is_bare_matrix(tensors):
            self._remember(rest, question)
        return question

    def _remember(self, rest: bytes, question: Question) -> None:
        call, like = question.call, question.call.request
        matrix = like.candidates.matrix
        if matrix is not None and matrix.dtype != bool:
            if len(self._forms) >= _FORMS:
                self._forms.clear()
            options = Request(Frame(0), raw=like.raw, stages=like.stages, explain=like.explain)
            bare = Call(call.model, options, call.version, call.top_k, call.output)
            self._forms[rest] = _MatrixForm(
                matrix.shape, matrix.dtype, matrix.nbytes, bare, question.outputs, question.ranks
            )


def _split(data: Payload) -> tuple[bytes, str, list[memoryview]]:
    """The message without its id and raw tensors, and those. An unusual one stays whole."""
    view, at, given_id = memoryview(data), 0, ""
    raw: list[memoryview] = []
    rest: list[memoryview] = []
    try:
        for number, (tag, start, end) in enumerate(fields(data, 0, len(data))):
            if number == _MOST_FIELDS:
                return bytes(data), "", []
            if tag == _RAW_INPUT_TAG:
                raw.append(view[start:end])
            elif tag == _ID_TAG:
                given_id = str(view[start:end], "utf-8")
            else:
                rest.append(view[at:end])
            at = end
    except (DecodeError, UnicodeDecodeError):
        return bytes(data), "", []
    return b"".join(rest), given_id, raw


def _tensors(request: Any, raw: Sequence[bytes | memoryview]) -> list[InputTensor]:
    inputs = request.inputs
    check_tensor_count(len(inputs) + len(request.outputs))
    if raw and len(raw) != len(inputs):
        raise InputError(f"expected raw contents for all {len(inputs)} inputs, found {len(raw)}")
    return [
        InputTensor(t.name, t.datatype, tuple(t.shape), raw[at] if raw else _contents(t))
        for at, t in enumerate(inputs)
    ]


def _contents(tensor: Any) -> list[Any]:
    values: list[Any] = getattr(tensor.contents, _CONTENTS.get(tensor.datatype, "fp32_contents"))[:]
    return values


def _values(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name in parameters for _, value in parameters[name].ListFields()}


def write_response(reply: Reply) -> bytes:
    """Messages merge when they are joined, so the part that seldom changes is written once."""
    named, described = reply.id.encode(), []
    parts = [_field_header(_ID, len(named)), named]
    for name, values in reply.outputs.items():
        described.append((name, describe_output(values)))
        data = output_bytes(values)
        parts += _field_header(_RAW_OUTPUT, len(data)), data
    parts.append(_description(reply.model, reply.version, *described))
    if reply.parameters:
        response = _Response()
        for name, value in reply.parameters.items():
            kind = "string_param" if isinstance(value, str) else "int64_param"
            setattr(response.parameters[name], kind, value)
        parts.append(response.SerializeToString())
    return b"".join(parts)


@lru_cache(1024)
def _description(
    model: str, version: str, *outputs: tuple[str, tuple[str, tuple[int, ...]]]
) -> bytes:
    response = _Response(model_name=model, model_version=version)
    for name, (datatype, shape) in outputs:
        response.outputs.add(name=name, datatype=datatype, shape=shape)
    return bytes(response.SerializeToString())
