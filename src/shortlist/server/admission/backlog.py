"""Notices calls that have queued inside the transport, where no limit of ours can see them.

When a worker's core is full, the transport hands over its oldest call first, just before that one
expires. Scoring it would be too late, and so would scoring each call behind it. Such a call shows
by having much less time left than calls had when the core was free.
"""

from time import process_time

from shortlist.errors import OverloadedError

_SAMPLE_SECONDS = 0.02
_FULL, _STILL_FULL = 0.85, 0.6
"""Shares of a core. The second is lower, so that a moment's dip does not end the refusals."""
_MOST_MARGIN_SECONDS = 0.05
_MARGIN_SHARE = 0.5


class Backlog:
    def __init__(self) -> None:
        self._sampled_at = self._cpu = 0.0
        self._full = False
        self._usual = 0.0
        """The most time that a call has had left. It fades while the core is free."""
        self._missing = False

    def admit(self, now: float, left: float) -> None:
        """`left` is the time to the call's deadline."""
        if now - self._sampled_at > _SAMPLE_SECONDS:
            self._sample(now)
        self._usual = max(self._usual, left)
        if not self._full:
            return
        margin = min(self._usual * _MARGIN_SHARE, _MOST_MARGIN_SECONDS)
        # A full core alone is no overload: a caller may simply keep it busy.
        self._missing |= left < margin / 4
        if self._missing and left < margin:
            raise OverloadedError(
                f"the server is overloaded: the request waited until {left * 1000:.0f} ms before "
                "its deadline; try again later, or elsewhere"
            )

    def _sample(self, now: float) -> None:
        cpu = process_time()
        share = _STILL_FULL if self._missing else _FULL
        self._full = cpu - self._cpu > share * (now - self._sampled_at)
        self._sampled_at, self._cpu = now, cpu
        if not self._full:
            self._usual, self._missing = self._usual / 2, False
