"""The native gRPC face: shortlist.v1.Ranker."""

from collections.abc import Callable
from dataclasses import asdict

from shortlist.inputs.request import Call
from shortlist.server.core import Core
from shortlist.server.grpc.methods import CallContext, Methods, Payload, Unary, parse, service
from shortlist.v1 import ranking_pb2 as pb
from shortlist.wire import RANKER
from shortlist.wire.descriptions import write_description
from shortlist.wire.reader import CallReader
from shortlist.wire.replies import write_reply


def ranker_methods(core: Core, cpu_seconds: Callable[[], float]) -> Methods:
    reader = CallReader(core.settings.max_candidates)

    def read(data: Payload, context: CallContext) -> Call:
        try:
            call = reader.read(bytes(data))
        except Exception as error:
            core.reject(error)
            raise
        call.request.deadline = context.deadline
        if core.tracer is not None:
            core.tracer.follow(context.headers())
        return call

    async def score(data: Payload, context: CallContext) -> bytes:
        call = read(data, context)
        return write_reply(await core.score(call), call.packed)

    async def rank(data: Payload, context: CallContext) -> bytes:
        call = read(data, context)
        return write_reply(await core.rank(call), call.packed)

    async def describe(data: Payload, _: CallContext) -> bytes:
        asked = parse(pb.DescribeRequest, data)
        description = core.describe(asked.model, asked.version, ids=True)
        return write_description(description).SerializeToString()

    async def status(data: Payload, _: CallContext) -> bytes:
        parse(pb.StatusRequest, data)
        versions = [pb.StatusReply.Version(**asdict(version)) for version in core.status()]
        return pb.StatusReply(cpu_seconds=cpu_seconds(), versions=versions).SerializeToString()

    return service(
        RANKER,
        Score=Unary(score, "read", eager=True),
        Rank=Unary(rank, "read", eager=True),
        Describe=Unary(describe, "read"),
        Status=Unary(status, "read", probe=True),
    )
