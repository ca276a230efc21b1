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


class _Changes:
    """One timer looks for a change of state, however many callers are watching."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._changed: asyncio.Event | None = None

    async def wait(self) -> None:
        if self._changed is None:
            self._changed = asyncio.Event()
            self._look(self._state(), self._changed)
        await self._changed.wait()

    def _state(self) -> object:
        return self._core.ready, self._core.stopping, self._core.model_names()

    def _look(self, earlier: object, changed: asyncio.Event) -> None:
        if self._state() == earlier:
            asyncio.get_running_loop().call_later(_WATCH_SECONDS, self._look, earlier, changed)
        else:
            self._changed = None
            changed.set()


def health_methods(core: Core, services: Collection[str]) -> Methods:
    changes = _Changes(core)

    def state(name: str) -> Any:
        if name and name not in services and name not in core.model_names():
            return HealthCheckResponse.SERVICE_UNKNOWN
        # A model that is served stays healthy while another one is withheld.
        serving = not core.stopping if name in core.model_names() else core.ready
        return HealthCheckResponse.SERVING if serving else HealthCheckResponse.NOT_SERVING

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
            else:
                await changes.wait()

    return service(
        HEALTH, Check=Unary(check, "open", probe=True, eager=True), Watch=Streaming(watch, "open")
    )
