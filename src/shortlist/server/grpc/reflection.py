"""Server reflection over several descriptor pools, under both of the service's names."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2

from shortlist.server.grpc.handlers import service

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


def reflection_handlers(
    services: Sequence[str], pools: Sequence[Any]
) -> list[grpc.GenericRpcHandler]:
    servicer = reflection.aio.ReflectionServicer([*services, _NAMES[0]], _Pools(pools))
    info = grpc.stream_stream_rpc_method_handler(
        servicer.ServerReflectionInfo,
        reflection_pb2.ServerReflectionRequest.FromString,
        reflection_pb2.ServerReflectionResponse.SerializeToString,
    )
    return [service(name, {"ServerReflectionInfo": info}) for name in _NAMES]
