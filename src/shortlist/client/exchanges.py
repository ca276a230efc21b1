"""What each call sends and how its reply is read, shared by both clients."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, TypedDict, TypeVar, Unpack

from grpc import StatusCode

from shortlist.errors import NotFoundError, ShortlistError
from shortlist.features.serving import messages
from shortlist.inputs.frame import Array
from shortlist.inputs.request import Arguments, Call, RankArguments, as_call, as_request
from shortlist.results import Ranking
from shortlist.schema import Description, Id
from shortlist.v1 import ranking_pb2 as pb
from shortlist.v1.features_pb2 import Declarations
from shortlist.wire import RANKER
from shortlist.wire.descriptions import read_description
from shortlist.wire.replies import read_ranking, read_scores
from shortlist.wire.requests import write_call
from shortlist.wire.status import error_of

T = TypeVar("T")


@dataclass(slots=True)
class Exchange(Generic[T]):
    method: str
    message: bytes
    read: Callable[[bytes], T]
    timeout: float | None = None

    def refusal(self, error: Any, address: str) -> ShortlistError:
        """From the RpcError of either client."""
        if error.code() == StatusCode.UNIMPLEMENTED and messages.SERVICE in self.method:
            return NotFoundError(
                f"{address} has no live features; put features.toml at the root of its repository"
            )
        return error_of(error.code(), error.details() or "", address)


class Destination(TypedDict, total=False):
    version: str | int
    """A version or a label. By default the server chooses."""
    timeout: float | None


class ScoreOptions(Arguments, Destination, total=False):
    """The keywords of a client's `score`."""


class RankOptions(RankArguments, Destination, total=False):
    """The keywords of a client's `rank`."""


def score(
    model: str,
    candidates: Any = None,
    *,
    version: str | int = "",
    timeout: float | None = None,
    **arguments: Unpack[Arguments],
) -> Exchange[Array]:
    call = Call(model, as_request(candidates, **arguments), str(version))
    return Exchange(f"/{RANKER}/Score", write_call(call), read_scores, timeout)


def rank(
    model: str,
    candidates: Any = None,
    *,
    version: str | int = "",
    timeout: float | None = None,
    **arguments: Unpack[RankArguments],
) -> Exchange[Ranking]:
    call = as_call(model, candidates, version, arguments)
    return Exchange(
        f"/{RANKER}/Rank",
        write_call(call),
        lambda data: read_ranking(data, call.request.ids),
        timeout,
    )


def describe(model: str, version: str | int = "") -> Exchange[Description]:
    message = pb.DescribeRequest(model=model, version=str(version)).SerializeToString()
    return Exchange(
        f"/{RANKER}/Describe",
        message,
        lambda data: read_description(pb.Description.FromString(data)),
    )


class FeatureArguments(TypedDict, total=False):
    user: Id | None
    ids: Any
    fields: Mapping[str, Any] | None
    """For each event field that a counter is by: one value, or a list with one for each id."""
    at: float | datetime | None
    """The time to read as of, instead of now."""
    model: str
    """The model whose bundle gives the attributes of items, if any are needed."""
    version: str | int


def record(events: Any, timeout: float | None = None) -> Exchange[messages.Receipt]:
    message = messages.write_events(events)
    return Exchange(f"/{messages.SERVICE}/Record", message, messages.read_receipt, timeout)


def features(
    timeout: float | None = None, **arguments: Unpack[FeatureArguments]
) -> Exchange[dict[str, Array]]:
    message = messages.write_query(messages.as_query(**arguments))
    return Exchange(f"/{messages.SERVICE}/Read", message, messages.read_values, timeout)


def declarations() -> Exchange[str]:
    method = f"/{messages.SERVICE}/Describe"
    return Exchange(method, b"", lambda data: Declarations.FromString(data).toml)


def status() -> Exchange[pb.StatusReply]:
    return Exchange(f"/{RANKER}/Status", b"", pb.StatusReply.FromString)
