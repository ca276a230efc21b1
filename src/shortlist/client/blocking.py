"""The client for threads."""

from functools import cache
from typing import Any, Self, Unpack

import grpc

from shortlist.client import exchanges, profiles
from shortlist.client.connection import ClientOptions, Connection
from shortlist.client.exchanges import Exchange, FeatureArguments, RankOptions, ScoreOptions, T
from shortlist.features.serving.messages import Receipt
from shortlist.inputs.frame import Array
from shortlist.results import Ranking
from shortlist.schema import Description, Id
from shortlist.v1.ranking_pb2 import StatusReply


class Client:
    """One connection to a server. Threads can share it."""

    def __init__(self, address: str = "127.0.0.1:8001", **options: Unpack[ClientOptions]) -> None:
        self._connection = Connection(address, **options)
        self._channel = self._connection.open(grpc)
        self._method = cache(self._channel.unary_unary)

    def score(self, model: str, candidates: Any = None, **arguments: Unpack[ScoreOptions]) -> Array:
        """As `Model.score`."""
        return self._send(exchanges.score(model, candidates, **arguments))

    def rank(self, model: str, candidates: Any = None, **arguments: Unpack[RankOptions]) -> Ranking:
        """As `Model.rank`. The result also says which versions answered."""
        return self._send(exchanges.rank(model, candidates, **arguments))

    def upsert(self, *, items: Any = None, users: Any = None, timeout: float | None = None) -> int:
        """Add whole profiles, or change some columns of known ones. Returns how many."""
        return self._send(profiles.upsert(items, users, timeout))

    def remove(self, *, items: Any = None, users: Any = None, timeout: float | None = None) -> int:
        """Remove the profiles of these ids. A removed item is left out of rankings."""
        return self._send(profiles.remove(items, users, timeout))

    def forget(self, *, user: Id, timeout: float | None = None) -> None:
        """Erase a user's sessions, counters and profile changes, and hide their stored profile."""
        return self._send(profiles.forget(user, timeout))

    def record(self, events: Any, *, timeout: float | None = None) -> Receipt:
        """Store events, given as dicts or a table. After an error it is safe to send them again."""
        return self._send(exchanges.record(events, timeout))

    def features(
        self, *, timeout: float | None = None, **arguments: Unpack[FeatureArguments]
    ) -> dict[str, Array]:
        """The live features of a user and some item ids, as a model would be given them."""
        return self._send(exchanges.features(timeout, **arguments))

    def declarations(self) -> str:
        """The text of the server's features.toml."""
        return self._send(exchanges.declarations())

    def describe(self, model: str, version: str | int = "") -> Description:
        return self._send(exchanges.describe(model, version))

    def status(self) -> StatusReply:
        return self._send(exchanges.status())

    def _send(self, exchange: Exchange[T]) -> T:
        connection = self._connection
        timeout = connection.timeout if exchange.timeout is None else exchange.timeout
        try:
            data = self._method(exchange.method)(exchange.message, timeout, connection.metadata)
        except grpc.RpcError as error:
            raise exchange.refusal(error, connection.address) from None
        return exchange.read(data)

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
