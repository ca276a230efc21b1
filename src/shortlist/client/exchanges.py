"""What each call sends and how its reply is read, shared by both clients."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, Unpack

from shortlist.inputs.frame import Array
from shortlist.inputs.request import Arguments, Call, as_request
from shortlist.results import Ranking
from shortlist.schema import Description
from shortlist.v1 import ranking_pb2 as pb
from shortlist.wire import RANKER
from shortlist.wire.descriptions import read_description
from shortlist.wire.replies import read_ranking, read_scores
from shortlist.wire.requests import write_call

T = TypeVar("T")


@dataclass(slots=True)
class Exchange(Generic[T]):
    method: str
    message: bytes
    read: Callable[[bytes], T]
    timeout: float | None = None


class ScoreArguments(Arguments, total=False):
    version: str | int
    """A version or a label. By default the server chooses."""
    timeout: float | None


class RankArguments(ScoreArguments, total=False):
    top_k: int | None
    output: str | None
    """The output to rank by, if the model has several."""
    stages: bool
    """Also return the scores of each stage of a pipeline."""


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
    top_k: int | None = None,
    output: str | None = None,
    stages: bool = False,
    **arguments: Unpack[Arguments],
) -> Exchange[Ranking]:
    request = as_request(candidates, **arguments)
    request.stages = stages
    message = write_call(Call(model, request, str(version), top_k, output))
    return Exchange(
        f"/{RANKER}/Rank", message, lambda data: read_ranking(data, request.ids), timeout
    )


def describe(model: str, version: str | int = "") -> Exchange[Description]:
    message = pb.DescribeRequest(model=model, version=str(version)).SerializeToString()
    return Exchange(
        f"/{RANKER}/Describe",
        message,
        lambda data: read_description(pb.Description.FromString(data)),
    )


def status() -> Exchange[pb.StatusReply]:
    return Exchange(f"/{RANKER}/Status", b"", pb.StatusReply.FromString)
