"""The client for asyncio."""

from functools import cache
from typing import Any, Self, Unpack

import grpc.aio

from shortlist.client import exchanges, profiles
from shortlist.client.connection import ClientOptions, Connection
from shortlist.client.exchanges import Exchange, FeatureArguments, RankOptions, ScoreOptions, T
from shortlist.features.serving.messages import Receipt
from shortlist.inputs.frame import Array
from shortlist.results import Ranking
from shortlist.schema import Description, Id
from shortlist.v1.ranking_pb2 import StatusReply


class AsyncClient:
    """`Client` with methods to await. Make it inside the event loop that uses it."""

    def __init__(self, address: str = "127.0.0.1:8001", **options: Unpack[ClientOptions]) -> None:
        self._connection = Connection(address, **options)
        self._channel = self._connection.open(grpc.aio)
        self._method = cache(self._channel.unary_unary)

    async def score(
        self, model: str, candidates: Any = None, **arguments: Unpack[ScoreOptions]
    ) -> Array:
        return await self._send(exchanges.score(model, candidates, **arguments))

    async def rank(
        self, model: str, candidates: Any = None, **arguments: Unpack[RankOptions]
    ) -> Ranking:
        return await self._send(exchanges.rank(model, candidates, **arguments))

    async def upsert(
        self, *, items: Any = None, users: Any = None, timeout: float | None = None
    ) -> int:
        return await self._send(profiles.upsert(items, users, timeout))

    async def remove(
        self, *, items: Any = None, users: Any = None, timeout: float | None = None
    ) -> int:
        return await self._send(profiles.remove(items, users, timeout))

    async def forget(self, *, user: Id, timeout: float | None = None) -> None:
        return await self._send(profiles.forget(user, timeout))

    async def record(self, events: Any, *, timeout: float | None = None) -> Receipt:
        return await self._send(exchanges.record(events, timeout))

    async def features(
        self, *, timeout: float | None = None, **arguments: Unpack[FeatureArguments]
    ) -> dict[str, Array]:
        return await self._send(exchanges.features(timeout, **arguments))

    async def declarations(self) -> str:
        return await self._send(exchanges.declarations())

    async def describe(self, model: str, version: str | int = "") -> Description:
        return await self._send(exchanges.describe(model, version))

    async def status(self) -> StatusReply:
        return await self._send(exchanges.status())

    async def _send(self, exchange: Exchange[T]) -> T:
        connection = self._connection
        timeout = connection.timeout if exchange.timeout is None else exchange.timeout
        method = self._method(exchange.method)
        try:
            data = await method(exchange.message, timeout=timeout, metadata=connection.metadata)
        except grpc.aio.AioRpcError as error:
            raise exchange.refusal(error, connection.address) from None
        return exchange.read(data)

    async def close(self) -> None:
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
