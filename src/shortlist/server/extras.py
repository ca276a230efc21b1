"""The parts that the core has only if the server was asked for them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from shortlist.inputs.request import Request
from shortlist.results import Scorer

if TYPE_CHECKING:
    from shortlist.features.logs.request_log import RequestLog
    from shortlist.server.telemetry.traces import Tracer


class LiveInputs(Protocol):
    """Adds to a request the inputs that the server knows itself."""

    @property
    def provides(self) -> frozenset[str]:
        """The names of those inputs."""

    async def fill(self, request: Request, scorer: Scorer) -> tuple[Request, tuple[str, ...]]:
        """The completed request, and flags for the reply.

        It may be called outside any task: see `Unary.eager`.
        """


@dataclass(frozen=True)
class Extras:
    live: LiveInputs | None = None
    log: "RequestLog | None" = None
    tracer: "Tracer | None" = None
