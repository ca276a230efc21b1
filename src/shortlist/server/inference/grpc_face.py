"""The protocol over gRPC."""

from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any

from shortlist.errors import ShortlistError
from shortlist.server.core import Core, decoding_costs
from shortlist.server.grpc.methods import CallContext, Methods, Payload, Unary, parse, service
from shortlist.server.inference import metadata
from shortlist.server.inference.exchange import answer
from shortlist.server.inference.grpc_messages import QuestionReader, write_response
from shortlist.server.inference.messages import SERVICE, message

_OPEN = ("ServerLive", "ServerReady")
"""Health checks need no token."""


def inference_methods(core: Core) -> Methods:
    reader, costs = QuestionReader(core), decoding_costs()

    async def infer(data: Payload, context: CallContext) -> bytes:
        if core.tracer is not None:
            core.tracer.follow(context.headers())
        read = partial(reader.read, data, monotonic(), context.deadline)
        try:
            question = await core.decode(read, len(data), costs)
        except ShortlistError as error:
            core.reject(error)
            raise
        return write_response(await answer(core, question))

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
