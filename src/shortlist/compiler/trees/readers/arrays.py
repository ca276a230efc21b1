"""Many small arrays as one, and back, so that work is done per forest rather than per tree."""

from collections.abc import Iterable

import numpy as np

from shortlist.inputs.frame import Array


def joined(arrays: Iterable[Array], dtype: type = np.int64) -> Array:
    """There may be none. One that is not flat is an error."""
    return np.concatenate([np.empty(0, dtype), *arrays])


def cut(values: Array, sizes: Array) -> list[Array]:
    ends = np.cumsum(sizes)
    return [values[a:b] for a, b in zip((ends - sizes).tolist(), ends.tolist(), strict=True)]
