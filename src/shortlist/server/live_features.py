"""Live features as the core sees them, with their gRPC methods and HTTP routes."""

import asyncio
from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import grpc
from aiohttp import web

from shortlist.errors import InputError, OverloadedError
from shortlist.features.events.frames import check_size, event_frame
from shortlist.features.serving import messages
from shortlist.features.serving.live import LiveFeatures
from shortlist.features.serving.messages import Query, Receipt
from shortlist.features.state.feature_state import open_state
from shortlist.inputs.frame import Array, Frame
from shortlist.results import Scorer
from shortlist.server.core import Core
from shortlist.server.grpc import handlers
from shortlist.server.http.bodies import CORE, json_reply, parse_json, read_body, read_json
from shortlist.server.http.guards import writes
from shortlist.server.json_fields import check_keys, option
from shortlist.server.settings import Settings
from shortlist.v1 import features_pb2 as pb
from shortlist.wire.requests import check_candidates

if TYPE_CHECKING:
    from shortlist.features.logs.event_log import EventLog

_INLINE_BYTES = 128 << 10
"""A larger batch of events is decoded on a thread, so that rankings do not wait behind it."""


class Live:
    service = messages.SERVICE

    def __init__(self, features: LiveFeatures, log: "EventLog | None", room: int) -> None:
        """`room` bounds the bytes of the messages that are being recorded."""
        self._features, self._log, self._room = features, log, room
        self.provides = frozenset(features.declarations.everything.features)
        self.fill = features.fill

    def check(self, scorer: Scorer) -> None:
        self._features.filler(scorer)

    def grpc_handler(self, core: Core) -> grpc.GenericRpcHandler:
        async def record(data: bytes, _: Any) -> bytes:
            receipt = await self._record(
                lambda: messages.read_events(handlers.parse(pb.RecordRequest, data)), len(data)
            )
            return pb.RecordReply(**asdict(receipt)).SerializeToString()

        async def read(data: bytes, _: Any) -> bytes:
            message = handlers.parse(pb.ReadRequest, data)
            query = messages.read_query(message, core.settings.max_candidates)
            return messages.write_values(await self._read(core, query), message.packed)

        async def describe(data: bytes, _: Any) -> bytes:
            return pb.Declarations(toml=self._features.declarations.source).SerializeToString()

        methods = {"Record": record, "Read": read, "Describe": describe}
        return handlers.service(
            self.service, {name: handlers.unary(call) for name, call in methods.items()}
        )

    def http_routes(self) -> list[web.RouteDef]:
        @writes
        async def record(request: web.Request) -> web.Response:
            body = await read_body(request)
            return json_reply(await self._record(lambda: _json_events(body), len(body)))

        async def read(request: web.Request) -> web.Response:
            core = request.app[CORE]
            query = _json_query(await read_json(request), core.settings.max_candidates)
            return json_reply({"features": await self._read(core, query)})

        return [web.post("/v1/events", record), web.post("/v1/features", read)]

    async def _record(self, decode: Callable[[], Frame], size: int) -> Receipt:
        # Events are stored even if their caller gives up. Its retry then finds nothing new to log.
        return await asyncio.shield(self._store_and_log(decode, size))

    async def _store_and_log(self, decode: Callable[[], Frame], size: int) -> Receipt:
        if self._room <= 0:
            raise OverloadedError("too many events are waiting to be written; send these later")
        self._room -= size
        try:
            receipt, new = await self._features.record(decode, size > _INLINE_BYTES)
        finally:
            self._room += size
        if self._log is not None:
            self._log.offer(new)
        return receipt

    async def _read(self, core: Core, query: Query) -> dict[str, Array]:
        scorer = core.scorer(query.model, query.version) if query.model else None
        return await self._features.read(query, scorer)

    async def close(self) -> None:
        await self._features.close()
        if self._log is not None:
            await asyncio.to_thread(self._log.close)


def _json_events(text: bytes) -> Frame:
    """{"events": [...]}, the bare list, or one event."""
    body = parse_json(b'{"events":%b}' % text if text.lstrip().startswith(b"[") else text)
    events = [body] if "action" in body else option(body, "events", list)
    if events is None:
        raise InputError('expected {"events": [...]}, a list of events or one event')
    check_size(len(events))
    return event_frame(events)


def _json_query(body: dict[str, Any], max_candidates: int) -> Query:
    check_keys(body, ("user", "ids", "fields", "at", "model", "version"))
    ids = option(body, "ids", list)
    check_candidates(len(ids or ()), max_candidates)
    model, version = option(body, "model", str) or "", str(body.get("version") or "")
    fields = option(body, "fields", dict)
    return messages.as_query(body.get("user"), ids, fields, body.get("at"), model, version)


def open_live(settings: Settings) -> Live:
    state, log = open_state(settings.path, settings.state, settings.cold_state), None
    if settings.request_log is not None:
        from shortlist.features.logs.event_log import EventLog

        log = EventLog(settings.request_log, state.declarations)
    return Live(LiveFeatures(state), log, settings.max_queue_bytes)
