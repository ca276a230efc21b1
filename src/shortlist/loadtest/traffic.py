"""What is sent. Messages are serialised once, ahead, so that sending one costs only the wire."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from shortlist.errors import InputError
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


def prepare(calls: Iterable[Call], most_bytes: int) -> Traffic:
    """The first calls, up to the one that reaches `most_bytes`. The rest stay in the iterable."""
    messages, documents, size = [], [], 0
    for call in calls:
        messages.append(write_call(call))
        documents.append(call.request.rows)
        size += len(messages[-1])
        if size >= most_bytes:
            break
    if not messages:
        raise InputError("expected at least one request to send, found none")
    return Traffic(messages, documents)
