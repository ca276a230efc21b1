"""How long a version takes to score a request, learnt as it serves."""

from collections.abc import Mapping, Sequence
from functools import cached_property

_SIZES = 34
_SHORT_SECONDS = 0.002
_UNKNOWN_SECONDS = 0.015
_TEXT_BYTE_SECONDS = 3e-5
"""What a small transformer takes. Like the figure above, it holds only until one is measured."""


class Costs:
    """Seconds per row, kept apart for each doubling of the number of rows."""

    def __init__(self, measured: Mapping[int, float], untried: float = 0.004) -> None:
        """`measured` is seconds by number of rows, from the warm-up, and may be empty."""
        self._rates: list[float] = [untried / 2**size for size in range(_SIZES)]
        for rows, seconds in sorted(measured.items()):
            size = (rows + 1).bit_length()
            self._rates[size:] = [seconds / (rows + 1)] * (_SIZES - size)
        self.longest_on_loop = _SHORT_SECONDS
        """Work that is expected to take longer goes to a thread. At -1, all of it does."""
        self.fell_back = False
        """Whether a pipeline's latest request ran out of time."""
        self.reads_text: bool | None = None
        """Whether the model has text inputs, once the core has looked."""

    @cached_property
    def of_retrieval(self) -> "Costs":
        """Of finding the best of all items."""
        return Costs({}, _UNKNOWN_SECONDS)

    @cached_property
    def of_explanation(self) -> "Costs":
        return Costs({}, _UNKNOWN_SECONDS)

    @cached_property
    def of_text(self) -> "Costs":
        """Of scoring text, by its bytes in place of rows."""
        costs = Costs({0: _TEXT_BYTE_SECONDS})
        costs.longest_on_loop, costs.reads_text = -1, True
        return costs

    def expect(self, rows: int) -> float:
        return self._rates[(rows + 1).bit_length()] * (rows + 1)

    def learn(self, rows: int, seconds: float) -> None:
        """One stall of the process must not get the next requests refused, so a rise is capped."""
        size = (rows + 1).bit_length()
        rate = self._rates[size]
        self._rates[size] = 0.8 * rate + 0.2 * min(seconds / (rows + 1), 4 * rate)

    def note_fallback(self, rows: int, seconds: float, flags: Sequence[str]) -> None:
        """After a pipeline that may fall back. While it does, that is what a request costs."""
        self.fell_back = fell_back = any(flag.startswith("fallback:") for flag in flags)
        self.longest_on_loop = -1 if fell_back or self.reads_text else _SHORT_SECONDS
        if fell_back:
            self._rates[(rows + 1).bit_length()] = seconds / (rows + 1)

    def doubt(self, rows: int) -> None:
        """Lower an estimate that refused a request unaided: no measurement would correct it."""
        self._rates[(rows + 1).bit_length()] *= 0.98
