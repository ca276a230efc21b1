"""The protocol over gRPC."""

from collections.abc import Callable, Mapping, Sequence
from time import monotonic
from typing import Any

from shortlist.errors import InputError, ShortlistError
from shortlist.server.core import Core, decoding_costs
from shortlist.server.grpc.methods import CallContext, Methods, Payload, Unary, parse, service
from shortlist.server.inference import metadata
from shortlist.server.inference.exchange import Envelope, Question, Reply, answer, read_question
from shortlist.server.inference.inputs import check_tensor_count
from shortlist.server.inference.messages import SERVICE, message
from shortlist.server.inference.tensors import InputTensor, describe_output, output_bytes
from shortlist.wire.fields import field_at

_Request, _Response = message("ModelInferRequest"), message("ModelInferResponse")
_RAW_INPUT_CONTENTS = 7
_IN_PLACE_BYTES = 32 << 10
_IN_PLACE_FIELDS = 32
"""Past this many, walking the fields in Python costs more than protobuf's copies."""

_OPEN = ("ServerLive", "ServerReady")
"""Health checks need no token."""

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


def inference_methods(core: Core) -> Methods:
    costs = decoding_costs()

    async def infer(data: Payload, context: CallContext) -> bytes:
        if core.tracer is not None:
            core.tracer.follow(context.headers())
        arrived, deadline = monotonic(), context.deadline
        try:
            question = await core.decode(
                lambda: _question(core, data, arrived, deadline), len(data), costs
            )
        except ShortlistError as error:
            core.reject(error)
            raise
        return _write(await answer(core, question))

    lookups: dict[str, Callable[[Any], metadata.Json]] = {
        "ServerLive": lambda _: {"live": True},
        "ServerReady": lambda _: {"ready": core.ready},
        "ServerMetadata": lambda _: metadata.server_metadata(),
        "ModelReady": lambda m: {"ready": metadata.model_ready(core, m.name, m.version)},
        "ModelMetadata": lambda m: metadata.model_metadata(core, m.name, m.version),
        "ModelConfig": lambda m: {"config": metadata.model_config(core, m.name, m.version)},
        "RepositoryIndex": lambda m: {"models": metadata.repository_index(core, m.ready)},
    }
    methods = {name: _lookup(name, fields) for name, fields in lookups.items()}
    return service(SERVICE, ModelInfer=Unary(infer, "read", eager=True), **methods)


def _lookup(method: str, fields: Callable[[Any], metadata.Json]) -> Unary:
    request, response = message(f"{method}Request"), message(f"{method}Response")

    async def handle(data: Payload, _: CallContext) -> bytes:
        return bytes(response(**fields(parse(request, data))).SerializeToString())

    return Unary(handle, "open" if method in _OPEN else "read", probe=True)


def _parse(data: Payload) -> tuple[Any, Sequence[bytes | memoryview]]:
    """The message, and its raw tensors. Large ones are left where they are."""
    if len(data) > _IN_PLACE_BYTES:
        view, at = memoryview(data), 0
        raw: list[memoryview] = []
        rest: list[memoryview] = []
        for _ in range(_IN_PLACE_FIELDS):
            number, start, end = field_at(data, at)
            if number == _RAW_INPUT_CONTENTS:
                raw.append(view[start:end])
            elif number:
                rest.append(view[at:end])
            elif raw and at == len(data):
                return parse(_Request, b"".join(rest)), raw
            else:
                break
            at = end
    request = parse(_Request, data)
    return request, request.raw_input_contents


def _question(core: Core, data: Payload, arrived: float, deadline: float | None) -> Question:
    request, raw = _parse(data)
    inputs = request.inputs
    check_tensor_count(len(inputs) + len(request.outputs))
    if raw and len(raw) != len(inputs):
        raise InputError(f"expected raw contents for all {len(inputs)} inputs, found {len(raw)}")
    tensors = [
        InputTensor(t.name, t.datatype, tuple(t.shape), raw[at] if raw else _contents(t))
        for at, t in enumerate(inputs)
    ]
    outputs = {output.name: output.parameters for output in request.outputs}
    parameters = _values(request.parameters)
    envelope = Envelope(request.model_name, request.model_version, request.id, outputs, parameters)
    return read_question(core, envelope, tensors, arrived, deadline)


def _contents(tensor: Any) -> list[Any]:
    values: list[Any] = getattr(tensor.contents, _CONTENTS.get(tensor.datatype, "fp32_contents"))[:]
    return values


def _values(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name in parameters for _, value in parameters[name].ListFields()}


def _write(reply: Reply) -> bytes:
    response = _Response(model_name=reply.model, model_version=reply.version, id=reply.id)
    for name, values in reply.outputs.items():
        datatype, shape = describe_output(values)
        response.outputs.add(name=name, datatype=datatype, shape=shape)
        response.raw_output_contents.append(output_bytes(values))
    for name, value in reply.parameters.items():
        kind = "string_param" if isinstance(value, str) else "int64_param"
        setattr(response.parameters[name], kind, value)
    return bytes(response.SerializeToString())
