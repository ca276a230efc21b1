"""One call to score or rank, whichever interface it came through."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict

import numpy as np

from shortlist.errors import InputError
from shortlist.inputs.casts import is_text
from shortlist.inputs.columns import as_column
from shortlist.inputs.frame import EMPTY, Array, Column, Frame, Unreadable, take
from shortlist.inputs.tables import as_context, as_frame
from shortlist.schema import Id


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


@dataclass(slots=True)
class Request:
    candidates: Frame
    context: Frame = field(default_factory=lambda: EMPTY)
    ids: Column | None = None
    """Integers in an ndarray, or Arrow text. Never null."""
    user: Id | None = None
    items: Frame | None = None
    raw: bool = False
    stages: bool = False
    """Whether a pipeline also returns the scores of each stage."""
    deadline: float | None = None
    """On the clock of `time.monotonic`."""

    def __post_init__(self) -> None:
        if self.ids is not None and self.candidates.width and len(self.ids) != self.candidates.rows:  # type: ignore[arg-type]
            raise InputError(
                f"expected one id for each of {self.candidates.rows} candidates, found {self.rows}"
            )

    @property
    def rows(self) -> int:
        return self.candidates.rows if self.ids is None else len(self.ids)  # type: ignore[arg-type]

    def take(self, rows: Array) -> "Request":
        """The same request for only these candidates."""
        ids = None if self.ids is None else take(self.ids, rows)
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


def as_request(
    candidates: Any = None,
    context: Mapping[str, Any] | Frame | None = None,
    ids: Any = None,
    user: Any = None,
    items: Any = None,
    raw: bool = False,
) -> Request:
    if candidates is None and ids is None:
        raise InputError("expected the candidates' features, their ids or both, found neither")
    return Request(
        as_frame(candidates),
        as_context(context),
        None if ids is None else as_ids(ids),
        None if user is None else as_id(user),
        None if items is None else as_frame(items),
        raw,
    )


def as_ids(values: Any, name: str = "ids") -> Column:
    if (
        isinstance(values, str | bytes)
        or not hasattr(values, "__len__")
        or getattr(values, "ndim", 1) != 1
    ):
        raise InputError("expected a flat list of ids, one per candidate", column=name)
    column = as_column(values)
    if isinstance(column, Unreadable):
        raise InputError(column.reason, column=name)
    if len(column) == 0:
        return np.empty(0, np.int64)
    if isinstance(column, np.ndarray):
        if column.dtype.kind in "iu" and column.ndim == 1:
            return column
        raise InputError(f"expected integers or strings, found {column.dtype} values", column=name)
    if column.null_count or not is_text(column):
        raise InputError("expected an id, found a null", int(np.argmax(column.is_null())), name)
    return column


def as_id(value: Any, name: str = "user") -> Id:
    if isinstance(value, str):
        return str(value)
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return int(value)
    raise InputError(f"expected an integer or a string, found {type(value).__name__}", column=name)
