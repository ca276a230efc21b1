"""The native gRPC face: shortlist.v1.Ranker."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import grpc

from shortlist.inputs.request import Call
from shortlist.server.core import Core
from shortlist.server.grpc.handlers import deadline_of, parse, service, unary
from shortlist.v1 import ranking_pb2 as pb
from shortlist.wire import RANKER
from shortlist.wire.descriptions import write_description
from shortlist.wire.reader import CallReader
from shortlist.wire.replies import write_reply


def ranker_handler(core: Core, cpu_seconds: Callable[[], float]) -> grpc.GenericRpcHandler:
    reader = CallReader(core.settings.max_candidates)

    def read(data: bytes, context: Any) -> Call:
        try:
            call = reader.read(data)
        except Exception as error:
            core.reject(error)
            raise
        call.request.deadline = deadline_of(context)
        if core.tracer is not None:
            core.tracer.follow(context.invocation_metadata())
        return call

    async def score(data: bytes, context: Any) -> bytes:
        call = read(data, context)
        return write_reply(await core.score(call), call.packed)

    async def rank(data: bytes, context: Any) -> bytes:
        call = read(data, context)
        return write_reply(await core.rank(call), call.packed)

    async def describe(data: bytes, _: Any) -> bytes:
        asked = parse(pb.DescribeRequest, data)
        description = core.describe(asked.model, asked.version, ids=True)
        return write_description(description).SerializeToString()

    async def status(data: bytes, _: Any) -> bytes:
        parse(pb.StatusRequest, data)
        versions = [pb.StatusReply.Version(**asdict(version)) for version in core.status()]
        return pb.StatusReply(cpu_seconds=cpu_seconds(), versions=versions).SerializeToString()

    scoring = {"Score": unary(score, core.admit), "Rank": unary(rank, core.admit)}
    return service(RANKER, {**scoring, "Describe": unary(describe), "Status": unary(status)})
