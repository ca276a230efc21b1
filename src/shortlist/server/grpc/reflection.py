"""Server reflection over several descriptor pools, under both of the service's names."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from grpc_reflection.v1alpha import reflection, reflection_pb2

from shortlist.server.grpc.methods import Methods, Payload, Streaming, parse

_NAMES = (reflection.SERVICE_NAME, "grpc.reflection.v1.ServerReflection")
"""Their messages are the same on the wire."""


class _Pools:
    """Looks a name up in one pool after another."""

    def __init__(self, pools: Sequence[Any]) -> None:
        self._pools = pools

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._find, method)

    def _find(self, method: str, *key: object) -> Any:
        for pool in self._pools:
            with suppress(KeyError):
                return getattr(pool, method)(*key)
        raise KeyError(key)

    def FindFileContainingSymbol(self, symbol: str) -> Any:
        """Clients also ask for methods, which a pool finds only under their own kind."""
        with suppress(KeyError):
            return self._find("FindFileContainingSymbol", symbol)
        return self._find("FindMethodByName", symbol).containing_service.file


def reflection_methods(services: Sequence[str], pools: Sequence[Any]) -> Methods:
    servicer = reflection.aio.ReflectionServicer([*services, _NAMES[0]], _Pools(pools))

    async def info(requests: AsyncIterator[Payload]) -> AsyncIterator[bytes]:
        parsed = (parse(reflection_pb2.ServerReflectionRequest, data) async for data in requests)
        async for reply in servicer.ServerReflectionInfo(parsed, None):
            yield reply.SerializeToString()

    return {f"/{name}/ServerReflectionInfo": Streaming(info, "read") for name in _NAMES}
