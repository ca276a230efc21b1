"""The gRPC methods and HTTP routes that change profiles."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Protocol

from aiohttp import web

from shortlist.changes import messages
from shortlist.changes.following import ChangeFollower
from shortlist.changes.log import ChangeLog
from shortlist.changes.messages import ChangeCall
from shortlist.changes.writing import ChangeWriter
from shortlist.runtime.model import Model
from shortlist.schema import Id
from shortlist.server.core import Core
from shortlist.server.grpc.methods import CallContext, Methods, Payload, Unary, parse, service
from shortlist.server.http.bodies import CORE, json_reply, parse_json, read_body
from shortlist.server.http.guards import writes
from shortlist.server.json_fields import check_keys
from shortlist.server.process.workspace import Workspace
from shortlist.v1 import profiles_pb2 as pb


class Forgetting(Protocol):
    """Live features, which hold more of a user than the profile."""

    async def forget(self, user: Id) -> None: ...


class ProfileChanges:
    def __init__(self, work: Workspace, live: Forgetting | None) -> None:
        self._log = ChangeLog(work.state)
        self._follower = ChangeFollower(self._log, work.signal())
        self._writer = ChangeWriter(self._log, self._follower)
        self._live = live
        self.follow = self._follower.follow

    def grpc_methods(self, core: Core) -> Methods:
        def method(shape: Any, read: Callable[[Any], ChangeCall], take: Any) -> Unary:
            async def answer(data: Payload, _: CallContext) -> bytes:
                changed = await take(core, lambda: read(parse(shape, data)))
                return pb.ChangeReply(changed=changed).SerializeToString()

            return Unary(answer)

        return service(
            messages.PROFILES,
            Upsert=method(pb.UpsertRequest, messages.read_upsert, self._change),
            Remove=method(pb.RemoveRequest, messages.read_remove, self._change),
            Forget=method(pb.ForgetRequest, messages.read_forget, self._forget),
        )

    def http_routes(self) -> list[web.RouteDef]:
        def route(name: str, read: Any, keys: tuple[str, ...], take: Any) -> web.RouteDef:
            @writes
            async def answer(request: web.Request) -> web.Response:
                decode = partial(_json_call, read, keys, await read_body(request))
                return json_reply({"changed": await take(request.app[CORE], decode)})

            return web.post(f"/v1/profiles/{name}", answer)

        return [
            route("upsert", messages.as_upsert, ("items", "users"), self._change),
            route("remove", messages.as_remove, ("items", "users"), self._change),
            route("forget", messages.as_forget, ("user",), self._forget),
        ]

    async def close(self) -> None:
        for part in (self._writer, self._follower, self._log):
            await asyncio.to_thread(part.close)

    async def _change(self, core: Core, read: Callable[[], ChangeCall]) -> int:
        return await asyncio.wrap_future(self._writer.submit(read, partial(_models, core)))

    async def _forget(self, core: Core, read: Callable[[], ChangeCall]) -> int:
        call = await asyncio.to_thread(read)
        changed = await self._change(core, lambda: call)
        if self._live is not None:
            await self._live.forget(call.parts["user"].tolist()[0])
        await asyncio.wrap_future(self._writer.erase_forgotten())
        return changed


def _models(core: Core) -> Mapping[str, Model]:
    return {
        f"{version.model} version {version.name}": version.content
        for route in core.catalog.routes.values()
        for version in route.versions.values()
        if isinstance(version.content, Model)
    }


def _json_call(read: Callable[..., ChangeCall], keys: tuple[str, ...], text: bytes) -> ChangeCall:
    body = parse_json(text)
    check_keys(body, keys)
    return read(*map(body.get, keys))
