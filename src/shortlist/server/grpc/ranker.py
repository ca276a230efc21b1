"""The native gRPC face: shortlist.v1.Ranker."""

from collections.abc import Awaitable, Callable
from dataclasses import asdict

from shortlist.inputs.request import Call
from shortlist.results import Ranking, Scores
from shortlist.server.core import INLINE_BYTES, Core, decoding_costs
from shortlist.server.grpc.methods import CallContext, Methods, Payload, Unary, parse, service
from shortlist.v1 import ranking_pb2 as pb
from shortlist.wire import RANKER
from shortlist.wire.descriptions import write_description
from shortlist.wire.reader import CallReader
from shortlist.wire.replies import write_reply


def ranker_methods(core: Core, cpu_seconds: Callable[[], float]) -> Methods:
    reader, costs = CallReader(core.settings.max_candidates), decoding_costs()

    def method(answer: Callable[[Call], Awaitable[Scores | Ranking]]) -> Unary:
        async def handle(data: Payload, context: CallContext) -> bytes:
            try:
                if len(data) < INLINE_BYTES:
                    call = reader.read(data)
                else:
                    call = await core.decode(lambda: reader.read(data), len(data), costs)
            except Exception as error:
                core.reject(error)
                raise
            call.request.deadline = context.deadline
            if core.tracer is not None:
                core.tracer.follow(context.headers())
            return write_reply(await answer(call), call.packed, call.request.all_items)

        return Unary(handle, "read", eager=True)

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
        Score=method(core.score),
        Rank=method(core.rank),
        Describe=Unary(describe, "read"),
        Status=Unary(status, "read", probe=True),
    )
