"""The same candidates as each kind of client would send them, and how to read each reply."""

import asyncio
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson
from google.protobuf.wrappers_pb2 import BytesValue

from benchmarks.serving_http import HttpTarget
from shortlist.client.connection import Connection
from shortlist.inputs.frame import Array
from shortlist.inputs.request import Call, Request, as_request
from shortlist.loadtest import GrpcTarget, Traffic
from shortlist.loadtest.targets import Target
from shortlist.wire import RANKER
from shortlist.wire.replies import read_scores
from shortlist.wire.requests import write_call


@dataclass(frozen=True)
class Calls:
    target: Target
    traffic: Traffic
    read: Callable[[bytes], Array]

    def replies(self) -> list[bytes]:
        """What the server answers to each message."""

        async def ask() -> list[bytes]:
            async with self.target.connect() as send:
                return [await send(message, 60) for message in self.traffic.messages]

        return asyncio.run(ask())

    def scores(self) -> Array:
        return np.array([self.read(reply) for reply in self.replies()])


def native(
    address: str, model: str, requests: Sequence[Request], top_k: int | None = None
) -> Calls:
    """Score, or with `top_k` Rank."""
    messages = [write_call(Call(model, request, top_k=top_k)) for request in requests]
    traffic = Traffic(messages, [request.rows for request in requests], label=None)
    method = f"/{RANKER}/{'Score' if top_k is None else 'Rank'}"
    return Calls(GrpcTarget(Connection(address), method), traffic, read_scores)


def rival(address: str, order: str, batches: Array) -> Calls:
    messages = [BytesValue(value=x.tobytes(order)).SerializeToString() for x in batches]
    return Calls(
        GrpcTarget(Connection(address), f"/Rival/{order}"),
        _traffic(messages, batches),
        lambda reply: np.frombuffer(BytesValue.FromString(reply).value),
    )


def triton_grpc(address: str, model: str, batches: Array) -> Calls:
    from tritonclient.grpc import InferResult, service_pb2

    tensor = {"name": "input", "datatype": "FP32", "shape": batches.shape[1:]}
    requests = [
        service_pb2.ModelInferRequest(
            model_name=model, inputs=[tensor], raw_input_contents=[x.tobytes()]
        )
        for x in batches
    ]
    return Calls(
        GrpcTarget(Connection(address), "/inference.GRPCInferenceService/ModelInfer"),
        _traffic([request.SerializeToString() for request in requests], batches),
        lambda data: InferResult(service_pb2.ModelInferResponse.FromString(data)).as_numpy("score"),
    )


def triton_http(address: str, model: str, batches: Array) -> Calls:
    from tritonclient.http import InferenceServerClient, InferInput

    def read(reply: bytes) -> Array:
        _, length = json.JSONDecoder().raw_decode(reply.decode("latin-1"))
        result = InferenceServerClient.parse_response_body(reply, header_length=length)
        return result.as_numpy("score")

    tensors = [InferInput("input", x.shape, "FP32").set_data_from_numpy(x) for x in batches]
    bodies = [InferenceServerClient.generate_request_body([tensor]) for tensor in tensors]
    headers = {"Inference-Header-Content-Length": str(bodies[0][1])}
    target = HttpTarget(address, f"/v2/models/{model}/infer", headers)
    return Calls(target, _traffic([body for body, _ in bodies], batches), read)


def request_of(body: Mapping[str, Any]) -> Request:
    return as_request(body["rows"], body.get("context"), body.get("ids"), body.get("user"))


def plain_json(address: str, model: str, bodies: Sequence[Mapping[str, Any]]) -> Calls:
    option = orjson.OPT_SERIALIZE_NUMPY
    messages = [orjson.dumps({"model": model, **body}, option=option) for body in bodies]
    return Calls(
        HttpTarget(address, "/v1/score", {"Content-Type": "application/json"}),
        Traffic(messages, [request_of(body).rows for body in bodies], label=None),
        lambda reply: np.array(json.loads(reply)["scores"]),
    )


def _traffic(messages: Sequence[bytes], batches: Array) -> Traffic:
    return Traffic(messages, [len(x) for x in batches], label=None)
