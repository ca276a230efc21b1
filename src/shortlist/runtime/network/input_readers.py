"""Reads one input of a network from a request, and refuses ids that have no embedding."""

from math import isnan

import numpy as np

from shortlist.errors import InputError, TooLargeError
from shortlist.inputs.casts import as_tensor
from shortlist.inputs.frame import Array
from shortlist.runtime.engine import Batch
from shortlist.runtime.network.settings import Limits, input_name
from shortlist.schema import Input

LONGEST = 16_384
"""Of a vector that may have any length."""


class InputReader:
    """onnxruntime would read the last embedding for -1, and name no row for a large id."""

    def __init__(self, spec: Input, limits: Limits | None, no_nulls: bool = False) -> None:
        self.spec, self.name, self._limits = spec, input_name(spec.name), limits
        self._any_length, self._no_nulls = -1 in spec.shape, no_nulls
        if limits is not None:
            self._low, self._high = np.array(limits.low), np.array(limits.high)
            self._columns = slice(None) if limits.columns is None else np.array(limits.columns)

    def read(self, batch: Batch) -> Array:
        """A row for each candidate, or a single one if the input came in the context."""
        values = np.ascontiguousarray(as_tensor(batch.column(self.spec), self.spec))
        if self._any_length and max(values.shape[1:]) > LONGEST:
            reason = f"expected at most {LONGEST:,} values, found shape {values.shape[1:]}; cut it"
            raise TooLargeError(reason, column=self.spec.name)
        if self._no_nulls and values.size and isnan(values.item(at := values.argmin())):
            raise InputError(
                "expected a number, found a null, which int8 cannot carry; fill it in",
                None if self.spec.name in batch.binding.context else int(at) // values[0].size,
                self.spec.name,
            )
        limits = self._limits
        if limits is None or not values.size:
            return values
        if limits.columns is None:
            # argmin and argmax cost a fraction of min and max, and stop at a NaN.
            least, most = values.item(values.argmin()), values.item(values.argmax())
            if limits.low[0] <= least and most < limits.high[0]:
                return values
        self._check(values.reshape(len(values), -1)[:, self._columns], limits, batch)
        return values

    def _check(self, ids: Array, limits: Limits, batch: Batch) -> None:
        valid = (ids >= self._low) & (ids < self._high)
        if valid.all():
            return
        row, at = np.argwhere(~valid)[0].tolist()
        bound = 0 if limits.columns is None else at
        position = at if limits.columns is None else limits.columns[at]
        where = "" if self.spec.width == 1 else f" at position {position}"
        found = "a null" if np.isnan(ids[row, at]) else ids[row, at]
        raise InputError(
            f"expected an embedding id from {limits.low[bound]} to {limits.high[bound] - 1}, "
            f"found {found}{where}; map unknown values to an id that the model was trained with",
            None if self.spec.name in batch.binding.context else row,
            self.spec.name,
        )


def repeated(values: Array, rows: int) -> Array:
    return values if len(values) == rows else values.repeat(rows, axis=0)


def uniform(values: Array) -> bool:
    """Whether all rows are the same, bit for bit."""
    return values.tobytes() == values[:1].tobytes() * len(values)
