"""The standard gRPC health service. A name can be empty, a service's or a model's."""

import asyncio
from collections.abc import AsyncIterator, Collection
from typing import Any

from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from shortlist.errors import NotFoundError, preview
from shortlist.server.core import Core
from shortlist.server.grpc.methods import (
    CallContext,
    Methods,
    Payload,
    Streaming,
    Unary,
    parse,
    service,
)

HEALTH = "grpc.health.v1.Health"
_WATCH_SECONDS = 0.1


def health_methods(core: Core, services: Collection[str]) -> Methods:
    def state(name: str) -> Any:
        if name and name not in services and not core.serves(name):
            return HealthCheckResponse.SERVICE_UNKNOWN
        return HealthCheckResponse.SERVING if core.ready else HealthCheckResponse.NOT_SERVING

    async def check(data: Payload, _: CallContext) -> bytes:
        name = parse(HealthCheckRequest, data).service
        if state(name) == HealthCheckResponse.SERVICE_UNKNOWN:
            raise NotFoundError(f"no service or model is named {preview([name])}")
        return bytes(HealthCheckResponse(status=state(name)).SerializeToString())

    async def watch(requests: AsyncIterator[Payload]) -> AsyncIterator[bytes]:
        # The library's own servicer never ends this stream, which would hold up every stop.
        name, said = parse(HealthCheckRequest, await anext(requests, b"")).service, None
        while True:
            if said != (said := state(name)):
                yield HealthCheckResponse(status=said).SerializeToString()
            elif core.stopping:
                return
            await asyncio.sleep(_WATCH_SECONDS)

    return service(
        HEALTH, Check=Unary(check, "open", probe=True, eager=True), Watch=Streaming(watch, "open")
    )
