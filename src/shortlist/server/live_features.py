"""Live features as the core sees them, with their gRPC methods and HTTP routes."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from aiohttp import web

from shortlist.errors import InputError, ShortlistError
from shortlist.features.declarations import FEATURES_FILE, declare
from shortlist.features.events.frames import check_size, event_frame
from shortlist.features.item_attributes import as_catalog
from shortlist.features.serving import messages
from shortlist.features.serving.live import LiveFeatures
from shortlist.features.serving.messages import Query, Receipt
from shortlist.features.state.feature_state import state_at
from shortlist.features.values import ItemAttributes
from shortlist.inputs.frame import Array, Frame
from shortlist.inputs.limits import check_candidates
from shortlist.results import Scorer
from shortlist.server.core import Core
from shortlist.server.grpc.methods import CallContext, Methods, Payload, Unary, parse, service
from shortlist.server.http.bodies import CORE, json_reply, parse_json, read_body, read_json
from shortlist.server.http.guards import writes
from shortlist.server.json_fields import check_keys, option
from shortlist.server.process.workspace import Workspace
from shortlist.server.settings import Settings
from shortlist.v1 import features_pb2 as pb

_INLINE_BYTES = 128 << 10
"""A larger batch of events is decoded on a thread, so that rankings do not wait behind it."""


class Live:
    def __init__(self, features: LiveFeatures) -> None:
        self._features, everything = features, features.declarations.everything
        self.rule_inputs = features.declarations.rule_inputs()
        self.provides = frozenset([*everything.features, *(i.name for i in self.rule_inputs)])
        self.fill, self.forget, self.close = features.fill, features.forget, features.close
        self._needs_items = bool(everything.fields - {"user", "item"})

    def check(self, scorer: Scorer) -> None:
        """Raises ModelError if the scorer's inputs and the declared features do not fit."""
        self._features.filler(scorer)

    def grpc_methods(self, core: Core) -> Methods:
        async def record(data: Payload, _: CallContext) -> bytes:
            receipt = await self._record(
                core, lambda: messages.read_events(parse(pb.RecordRequest, data)), len(data)
            )
            return pb.RecordReply(**asdict(receipt)).SerializeToString()

        async def read(data: Payload, _: CallContext) -> bytes:
            message = parse(pb.ReadRequest, data)
            query = messages.read_query(message, core.settings.max_candidates)
            return messages.write_values(await self._read(core, query), message.packed)

        async def describe(data: Payload, _: CallContext) -> bytes:
            return pb.Declarations(toml=self._features.declarations.source).SerializeToString()

        reads = {"Read": Unary(read, "read"), "Describe": Unary(describe, "read")}
        return service(messages.SERVICE, Record=Unary(record), **reads)

    def http_routes(self) -> list[web.RouteDef]:
        @writes
        async def record(request: web.Request) -> web.Response:
            body = await read_body(request)
            receipt = await self._record(request.app[CORE], lambda: _json_events(body), len(body))
            reply: dict[str, Any] = {"recorded": receipt.recorded, "duplicates": receipt.duplicates}
            if receipt.flags:
                reply |= {"incomplete": receipt.incomplete, "flags": receipt.flags}
            return json_reply(reply)

        async def read(request: web.Request) -> web.Response:
            core = request.app[CORE]
            query = _json_query(await read_json(request), core.settings.max_candidates)
            return json_reply({"features": await self._read(core, query)})

        return [web.post("/v1/events", record), web.post("/v1/features", read)]

    async def _record(self, core: Core, decode: Callable[[], Frame], size: int) -> Receipt:
        items = _served_items(core) if self._needs_items else []
        return await self._features.record(decode, size > _INLINE_BYTES, items)

    async def _read(self, core: Core, query: Query) -> dict[str, Array]:
        scorer = core.scorer(query.model, query.version) if query.model else None
        return await self._features.read(query, scorer)


def _served_items(core: Core) -> list[ItemAttributes]:
    """The default version of each model, in the order of their names."""
    found = []
    for model in sorted({status.model for status in core.status()}):
        with suppress(ShortlistError):
            found.append(as_catalog(core.scorer(model)))
    return found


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


def open_live(settings: Settings, work: Workspace) -> Live:
    """On the declarations and the state that the server started with."""
    declarations = declare(work.features or "", str(settings.path / FEATURES_FILE))
    state, log = state_at(declarations, work.state, settings.cold_state), None
    if settings.request_log is not None:
        from shortlist.features.logs.event_log import EventLog

        log = EventLog(settings.request_log, state.declarations, state.hot)
    return Live(LiveFeatures(state, log))
