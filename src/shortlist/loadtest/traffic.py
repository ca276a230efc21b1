"""What is sent. Messages are serialised once, ahead, so that sending one costs only the wire."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from shortlist.inputs.request import Call
from shortlist.v1 import ranking_pb2 as pb
from shortlist.wire.requests import write_call


def versions_in(message: int, reply: bytes) -> str:
    """The versions that a native reply names, as `model:version`."""
    versions = pb.Reply.FromString(reply).versions
    return " ".join([f"{name}:{versions[name]}" for name in sorted(versions)])


@dataclass(frozen=True)
class Traffic:
    """Messages that are sent in turn, over and over."""

    messages: Sequence[bytes]
    documents: Sequence[int]
    """The number of candidates in each message."""
    label: Callable[[int, bytes], str] | None = versions_in
    """Names a reply, given its message's index. Replies are counted by name. It is pickled."""


def prepare(calls: Sequence[Call]) -> Traffic:
    return Traffic([write_call(call) for call in calls], [call.request.rows for call in calls])
