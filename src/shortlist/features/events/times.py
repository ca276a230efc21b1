"""The times that an event may have."""

import time

import numpy as np

from shortlist.errors import InputError
from shortlist.features.durations import MINUTE
from shortlist.inputs.frame import Array

CLOCK_SKEW = 10 * MINUTE
"""How far ahead of the server's clock an event may be."""
LAST_TIME = 2.0**32


def check_times(seconds: Array, name: str = "time", latest: float | None = None) -> None:
    """Refuse times that are missing, before 1970 or, by default, in the future."""
    latest = time.time() + CLOCK_SKEW if latest is None else latest
    wrong = ~((seconds >= 0) & (seconds <= latest))
    if not wrong.any():
        return
    row = int(wrong.argmax())
    value = seconds[row]
    found = "none" if np.isnan(value) else f"{value:.13g} seconds"
    advice = ", which is in the future; check the sender's clock" if value > latest else ""
    raise InputError(f"expected a time since 1970, found {found}{advice}", row, name)
