"""The protocol over HTTP, with Triton's extension for binary tensors."""

from collections.abc import Container, Iterator
from typing import Any

import numpy as np
from aiohttp import hdrs, web

from shortlist.errors import InputError, ShortlistError, preview
from shortlist.server.admission.tickets import TICKET
from shortlist.server.core import decoding_costs
from shortlist.server.http.bodies import CORE, json_reply, parse_json, read_body, to_json
from shortlist.server.http.guards import open_to_all
from shortlist.server.http.json_numbers import parse_numbers_apart
from shortlist.server.inference import metadata
from shortlist.server.inference.exchange import Envelope, Question, Reply, answer, read_question
from shortlist.server.inference.inputs import check_tensor_count
from shortlist.server.inference.tensors import InputTensor, describe_output, output_bytes
from shortlist.server.json_fields import count, option, required

_JSON_LENGTH = "Inference-Header-Content-Length"
_DECODING = {True: decoding_costs(), False: decoding_costs()}
"""By whether the tensors are JSON too."""


def routes() -> list[web.RouteDef]:
    found = [
        web.get("/v2", _server_metadata),
        web.get("/v2/health/live", _live),
        web.get("/v2/health/ready", _ready),
        web.post("/v2/repository/index", _index),
    ]
    for model in "/v2/models/{model}", "/v2/models/{model}/versions/{version}":
        found += [
            web.post(f"{model}/infer", _infer),
            web.get(f"{model}/ready", _model_ready),
            web.get(f"{model}/config", _model_config),
            web.get(model, _model_metadata),
        ]
    return found


@open_to_all
async def _live(_: web.Request) -> web.Response:
    return json_reply({"live": True})


@open_to_all
async def _ready(request: web.Request) -> web.Response:
    ready = request.app[CORE].ready
    return json_reply({"ready": ready}, 200 if ready else 503)


async def _server_metadata(_: web.Request) -> web.Response:
    return json_reply(metadata.server_metadata())


async def _index(request: web.Request) -> web.Response:
    only_ready = option(parse_json(await read_body(request) or b"{}"), "ready", bool)
    return json_reply(metadata.repository_index(request.app[CORE], only_ready or False))


async def _model_ready(request: web.Request) -> web.Response:
    core = request.app[CORE]
    name = core.describe(*_model(request)).name
    return json_reply({"name": name, "ready": not core.stopping}, 503 if core.stopping else 200)


async def _model_metadata(request: web.Request) -> web.Response:
    return json_reply(metadata.model_metadata(request.app[CORE], *_model(request)))


async def _model_config(request: web.Request) -> web.Response:
    return json_reply(metadata.model_config(request.app[CORE], *_model(request)))


def _model(request: web.Request) -> tuple[str, str]:
    return request.match_info["model"], request.match_info.get("version", "")


async def _infer(request: web.Request) -> web.Response:
    core = request.app[CORE]

    def read() -> tuple[Question, dict[str | None, bool]]:
        header = parse_numbers_apart(body[:split], _holders)
        return _question(request, header, memoryview(body)[split:])

    try:
        body = await read_body(request)
        split = _json_length(request, len(body))
        question, binary = await core.decode(read, len(body), _DECODING[split == len(body)])
    except ShortlistError as error:
        core.reject(error)
        raise
    TICKET.get().deadline = question.call.request.deadline
    response = _write(await answer(core, question), binary)
    # Scores hardly shrink, so the list of codings that most libraries send is not taken as a wish.
    if request.headers.get(hdrs.ACCEPT_ENCODING) in ("gzip", "deflate"):
        response.enable_compression()
    return response


def _holders(header: dict[str, Any]) -> Iterator[tuple[Any, Container[str]]]:
    for entry in _objects(header, "inputs"):
        yield entry, ("data",) if entry.get("datatype") in ("FP16", "FP32", "FP64") else ()


def _json_length(request: web.Request, most: int) -> int:
    text = request.headers.get(_JSON_LENGTH)
    if text is None:
        return most
    if not (text.isascii() and text.isdigit() and len(text) < 20 and int(text) <= most):
        raise InputError(f"expected {_JSON_LENGTH} from 0 to {most}, found {preview([text])}")
    return int(text)


def _question(
    request: web.Request, header: dict[str, Any], raw: memoryview
) -> tuple[Question, dict[str | None, bool]]:
    """The call, and whether each output goes back in binary. The key None holds the default."""
    parameters = _parameters(header)
    entries = _objects(header, "outputs")
    outputs = {required(entry, "name", str): _parameters(entry) for entry in entries}
    binary: dict[str | None, bool] = {None: option(parameters, "binary_data_output", bool) or False}
    for name, options in outputs.items():
        if (wanted := option(options, "binary_data", bool)) is not None:
            binary[name] = wanted
    tensors = _tensors(_objects(header, "inputs"), raw)
    envelope = Envelope(*_model(request), option(header, "id", str) or "", outputs, parameters)
    return read_question(request.app[CORE], envelope, tensors, TICKET.get().arrived), binary


def _objects(header: dict[str, Any], key: str) -> list[dict[str, Any]]:
    entries = option(header, key, list) or []
    check_tensor_count(len(entries))
    if not all(type(entry) is dict for entry in entries):
        raise InputError(f"expected {key} as a list of objects")
    return entries


def _parameters(entry: dict[str, Any]) -> dict[str, Any]:
    return option(entry, "parameters", dict) or {}


def _tensors(entries: list[dict[str, Any]], raw: memoryview) -> list[InputTensor]:
    tensors, end = [], 0
    for entry in entries:
        name, shape = required(entry, "name", str), required(entry, "shape", list)
        if not all(type(size) is int for size in shape):
            raise InputError(
                f"expected a shape of integers, found {preview(shape)}", column=name[:80]
            )
        size = count(_parameters(entry), "binary_data_size")
        data = entry.get("data") if size is None else raw[end : end + size]
        if not isinstance(data, np.ndarray | memoryview):
            data = required(entry, "data", list)
        end += size or 0
        tensors.append(InputTensor(name, required(entry, "datatype", str), tuple(shape), data))
    if end != len(raw):
        raise InputError(
            f"the inputs' binary_data_size adds up to {end} bytes, but {len(raw)} follow the JSON"
        )
    return tensors


def _write(reply: Reply, binary: dict[str | None, bool]) -> web.Response:
    outputs, blocks = [], []
    for name, values in reply.outputs.items():
        datatype, shape = describe_output(values)
        output: dict[str, Any] = {"name": name, "datatype": datatype, "shape": shape}
        if binary.get(name, binary[None]):
            blocks.append(output_bytes(values))
            output["parameters"] = {"binary_data_size": len(blocks[-1])}
        else:
            output["data"] = values.ravel() if isinstance(values, np.ndarray) else values
        outputs.append(output)
    header: dict[str, Any] = {"model_name": reply.model, "model_version": reply.version}
    header["id"] = reply.id
    if reply.parameters:
        header["parameters"] = reply.parameters
    header["outputs"] = outputs
    if not blocks:
        return json_reply(header)
    text = to_json(header)
    headers = {_JSON_LENGTH: str(len(text)), hdrs.CONTENT_TYPE: "application/octet-stream"}
    return web.Response(body=b"".join([text, *blocks]), headers=headers)
