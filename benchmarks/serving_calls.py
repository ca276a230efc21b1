"""The same candidates as each kind of client would send them, and how to read each reply."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

import aiohttp
import numpy as np
import orjson
from google.protobuf.wrappers_pb2 import BytesValue

from shortlist.client.connection import Connection
from shortlist.inputs.frame import Array
from shortlist.inputs.request import Call, Request
from shortlist.loadtest import GrpcTarget, Traffic
from shortlist.loadtest.targets import Failure, Send, Target
from shortlist.wire import RANKER
from shortlist.wire.replies import read_scores
from shortlist.wire.requests import write_call


@dataclass(frozen=True)
class Calls:
    target: Target
    traffic: Traffic
    read: Callable[[bytes], Array]

    def scores(self) -> Array:
        """What the server answers to each message."""

        async def ask() -> list[bytes]:
            async with self.target.connect() as send:
                return [await send(message, 60) for message in self.traffic.messages]

        return np.array([self.read(reply) for reply in asyncio.run(ask())])


@dataclass(frozen=True)
class HttpTarget:
    url: str
    headers: Mapping[str, str]

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Send]:
        async with aiohttp.ClientSession(headers=self.headers) as session:

            async def send(message: bytes, timeout: float) -> bytes:
                try:
                    async with (
                        asyncio.timeout(timeout),
                        session.post(self.url, data=message) as got,
                    ):
                        reply = await got.read()
                except (TimeoutError, aiohttp.ClientError) as error:
                    raise Failure(type(error).__name__, str(error)) from None
                if got.status != 200:
                    raise Failure(f"HTTP {got.status}", reply.decode())
                return reply

            yield send


def native(address: str, model: str, requests: Sequence[Request]) -> Calls:
    messages = [write_call(Call(model, request)) for request in requests]
    traffic = Traffic(messages, [request.rows for request in requests], label=None)
    return Calls(GrpcTarget(Connection(address), f"/{RANKER}/Score"), traffic, read_scores)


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
    target = HttpTarget(f"http://{address}/v2/models/{model}/infer", headers)
    return Calls(target, _traffic([body for body, _ in bodies], batches), read)


def plain_json(address: str, model: str, batches: Array) -> Calls:
    bodies = ({"model": model, "rows": x} for x in batches)
    messages = [orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY) for body in bodies]
    return Calls(
        HttpTarget(f"http://{address}/v1/score", {"Content-Type": "application/json"}),
        _traffic(messages, batches),
        lambda reply: np.array(json.loads(reply)["scores"]),
    )


def _traffic(messages: Sequence[bytes], batches: Array) -> Traffic:
    return Traffic(messages, [len(x) for x in batches], label=None)
