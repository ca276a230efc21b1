"""One call to score or rank, whichever interface it came through."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict

import numpy as np

from shortlist.errors import InputError
from shortlist.inputs.frame import EMPTY, Array, Frame
from shortlist.inputs.ids import Ids, as_id, as_ids
from shortlist.inputs.layout import Layout
from shortlist.inputs.tables import as_context, as_frame
from shortlist.schema import Id

MAX_REQUEST_ID = 128


class Arguments(TypedDict, total=False):
    """The keywords of `score` and `rank`, on a model and on a client."""

    context: Mapping[str, Any] | None
    """Values that all candidates share, by input name. A user's profile can be among them."""
    ids: Any
    """One item id per candidate."""
    user: Id | None
    items: Any
    """A table of profiles, with its key column, for ids that the bundle lacks or has outdated."""
    raw: bool
    """Return scores before the sigmoid, softmax or exp."""


class RankArguments(Arguments, total=False):
    """The further keywords of `rank`."""

    top_k: int | None
    """How many candidates to return. By default, all."""
    output: str | None
    """The output to rank by, if the model has several."""
    all_items: bool
    """Rank every item that the model holds a profile for, instead of given candidates."""
    exclude: Any
    """Item ids to leave out of the ranking."""
    pin: Any
    """Item ids to put first, in this order."""
    explain: bool
    """Also return what each input added to each returned score."""
    stages: bool
    """Also return the scores of each stage of a pipeline, and what its rules did."""
    request_id: str
    """Comes back in the reply, and names the request in logs and traces."""


@dataclass(slots=True)
class Request:
    candidates: Frame
    context: Frame = field(default_factory=lambda: EMPTY)
    ids: Ids | None = None
    user: Id | None = None
    items: Frame | None = None
    raw: bool = False
    stages: bool = False
    """Whether a pipeline also returns the scores of each stage."""
    deadline: float | None = None
    """On the clock of `time.monotonic`."""
    all_items: bool = False
    """Whether the candidates are still to be found, by `Scorer.retrieve`."""
    exclude: Ids | None = None
    pin: Ids | None = None
    explain: bool = False
    request_id: str = ""
    top_k: int | None = None
    """How much of the ranking will be read, so that a pipeline need not order the rest."""

    def __post_init__(self) -> None:
        if self.ids is not None and len(self.ids) != self.candidates.rows and self.candidates.width:
            raise InputError(
                f"expected one id for each of {self.candidates.rows} candidates, found {self.rows}"
            )
        if self.all_items and (self.ids is not None or self.candidates.width):
            raise InputError("all_items ranks the stored items; leave out the candidates and ids")
        if self.request_id:
            check_request_id(self.request_id)

    @property
    def rows(self) -> int:
        return self.candidates.rows if self.ids is None else len(self.ids)

    @property
    def layout(self) -> Layout:
        frame = self.candidates
        return Layout(
            frame.names,
            frame.width,
            self.context.names or (),
            self.ids is not None or self.all_items,
            self.user is not None,
            frame.ordered,
        )

    def take(self, rows: Array) -> "Request":
        """The same request for only these candidates."""
        ids = None if self.ids is None else self.ids.take(rows)
        return replace(self, candidates=self.candidates.take(rows), ids=ids)


@dataclass(slots=True)
class Call:
    """A request and whom it is for."""

    model: str
    request: Request
    version: str = ""
    top_k: int | None = None
    output: str | None = None
    packed: bool = True
    """The form that the reply takes."""

    def __post_init__(self) -> None:
        top_k = self.top_k
        if top_k is not None and not (isinstance(top_k, int | np.integer) and 0 <= top_k < 2**32):
            raise InputError(f"expected top_k as a count from 0, or none for all, found {top_k!r}")
        self.request.top_k = top_k


def check_request_id(text: object) -> None:
    """It travels in headers and logs, so it is short and plain."""
    if not (
        isinstance(text, str)
        and len(text) <= MAX_REQUEST_ID
        and text.isascii()
        and text.isprintable()
    ):
        raise InputError(
            f"expected request_id as at most {MAX_REQUEST_ID} printable ASCII characters"
        )


def as_request(
    candidates: Any = None,
    context: Mapping[str, Any] | Frame | None = None,
    ids: Any = None,
    user: Any = None,
    items: Any = None,
    raw: bool = False,
    *,
    stages: bool = False,
    all_items: bool = False,
    exclude: Any = None,
    pin: Any = None,
    explain: bool = False,
    request_id: str = "",
) -> Request:
    if candidates is None and ids is None and not all_items:
        raise InputError("expected the candidates' features, their ids or both, found neither")
    return Request(
        as_frame(candidates),
        as_context(context),
        None if ids is None else as_ids(ids),
        None if user is None else as_id(user),
        None if items is None else as_frame(items),
        raw,
        stages,
        None,
        all_items,
        None if exclude is None else _id_set(exclude, "exclude"),
        None if pin is None else as_ids(pin, "pin"),
        explain,
        request_id,
    )


def as_call(model: str, candidates: Any, version: str | int, arguments: RankArguments) -> Call:
    """From the keywords of `rank`."""
    rest: dict[str, Any] = {**arguments}
    top_k, output = rest.pop("top_k", None), rest.pop("output", None)
    return Call(model, as_request(candidates, **rest), str(version), top_k, output)


def _id_set(values: Any, name: str) -> Ids:
    return as_ids(list(values) if isinstance(values, Set) else values, name)
