"""A batch of changes to profiles, as a caller gave it."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from shortlist.inputs.frame import EMPTY, Array, Frame
from shortlist.inputs.ids import Ids
from shortlist.runtime.engine import StoredScope

Action = Literal["upsert", "remove", "forget"]


@dataclass(frozen=True)
class Change:
    scope: StoredScope
    action: Action
    ids: Ids
    """Each at most once."""
    times: Array
    """When each row was changed, in seconds since 1970."""
    columns: Frame = field(default_factory=lambda: EMPTY)
    """Of an upsert: a row for each id, with the key column."""
    key: str = ""
    """The name of that column. The upsert is for the tables that have this key."""

    def __len__(self) -> int:
        return len(self.ids)

    def where(self, wanted: Array) -> "Change":
        """The rows at which `wanted` is true."""
        return self if wanted.all() else self.take(np.flatnonzero(wanted))

    def take(self, rows: Array) -> "Change":
        columns = self.columns.take(rows) if self.columns.width else self.columns
        return replace(self, ids=self.ids.take(rows), times=self.times[rows], columns=columns)
