"""What a server has been sent and has acknowledged, and so what its replies may hold."""

import time
from dataclasses import dataclass, field

import numpy as np

from shortlist.inputs.frame import Array

ITEMS = 20
CHANGE_SECONDS = 1.0
"""How long after its acknowledgement a profile's change has to show."""


@dataclass(frozen=True)
class Moment:
    """The least that a call sent now must see."""

    clicks: Array
    prices: Array
    era: int
    kills: int


@dataclass
class Ledger:
    """Each item's clicks and price only rise, so a reply lies between acknowledged and sent."""

    clicks_sent: Array = field(default_factory=lambda: np.zeros(ITEMS))
    clicks: Array = field(default_factory=lambda: np.zeros(ITEMS))
    prices_sent: Array = field(default_factory=lambda: np.zeros(ITEMS))
    prices: list[tuple[float, Array]] = field(default_factory=lambda: [(0, np.zeros(ITEMS))])
    """As acknowledged at each time."""
    events: list[str] = field(default_factory=list)
    """The ids that were acknowledged."""
    eras: list[set[str]] = field(default_factory=lambda: [{"1"}])
    """The versions that could answer, over time."""
    kills: int = 0
    """Odd while processes are being killed or are coming back."""
    violations: list[str] = field(default_factory=list)

    def now(self) -> Moment:
        due = time.monotonic() - CHANGE_SECONDS
        prices = next(prices for at, prices in reversed(self.prices) if at < due)
        return Moment(self.clicks, prices, len(self.eras) - 1, self.kills)

    def versions_since(self, sent: Moment) -> set[str]:
        return set().union(*self.eras[sent.era :])

    def killed_since(self, sent: Moment) -> bool:
        return bool(sent.kills % 2) or sent.kills != self.kills

    def expect(self, holds: object, otherwise: str) -> None:
        if not holds:
            self.violations.append(f"{time.strftime('%X')} {otherwise}")
