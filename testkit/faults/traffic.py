"""Callers that rank, record events and change prices, and hold each reply against the ledger."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from itertools import count

import numpy as np

from shortlist import Client
from shortlist.errors import ExpiredError, OverloadedError, UnavailableError
from testkit.faults.ledger import ITEMS, Ledger
from testkit.faults.site import MODEL, Site, content_of

_PASSING = (UnavailableError, ExpiredError, OverloadedError)
_CALLS_PER_CONNECTION = 20
"""So that each caller meets every worker."""
_PAUSE_SECONDS = 0.01


class Traffic:
    """A writer sends a batch until it is acknowledged, as the docs tell callers to."""

    def __init__(self, site: Site, ledger: Ledger, seed: int) -> None:
        self.tally: Counter[str] = Counter()
        self._site, self._ledger, self._stopped = site, ledger, threading.Event()
        self._numbers = count()
        self._threads = [
            threading.Thread(target=self._call, args=(make, seed + at), daemon=True)
            for at, make in enumerate([self.ranking, self.ranking, self._events, self._prices])
        ]

    def __enter__(self) -> "Traffic":
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        for thread in self._threads:
            thread.join(60)
            self._ledger.expect(not thread.is_alive(), "a write was never acknowledged")

    def ranking(self, rng: np.random.Generator) -> Callable[[Client], None]:
        ledger, x = self._ledger, rng.integers(10, size=(ITEMS, 2)).astype(np.float32)

        def send(client: Client) -> None:
            sent = ledger.now()
            try:
                reply = client.rank(MODEL, x, ids=np.arange(ITEMS), output="mark", timeout=60)
            except _PASSING as error:
                ledger.expect(ledger.killed_since(sent), f"a needless outage: {error!r}")
                raise
            mark, price, clicks = reply.scores[np.argsort(reply.indices)].T
            version, allowed = reply.versions[MODEL], ledger.versions_since(sent)
            ledger.expect(version in allowed, f"version {version} answered, not one of {allowed}")
            right = x[:, 0] - x[:, 1] + content_of(version)
            ledger.expect(np.array_equal(mark, right), f"version {version} gave others' scores")
            for name, flag, found, least, most in [
                ("clicks", "features_unavailable", clicks, sent.clicks, ledger.clicks_sent),
                ("prices", "changes_unavailable", price, sent.prices, ledger.prices_sent),
            ]:
                within = flag in reply.flags or ((least <= found) & (found <= most)).all()
                ledger.expect(within, f"{name} were {found}, not between {least} and {most}")
            self.tally["flagged" if reply.flags else "rankings"] += 1

        return send

    def _events(self, rng: np.random.Generator) -> Callable[[Client], None]:
        ledger, items = self._ledger, rng.integers(ITEMS, size=rng.choice([1, 5, 200]))
        ids = [f"e{next(self._numbers)}" for _ in items]
        same = {"time": time.time(), "user": 1, "action": "click"}
        events = {"id": ids, "item": items} | {key: [v] * len(ids) for key, v in same.items()}
        ledger.clicks_sent = total = ledger.clicks + np.bincount(items, minlength=ITEMS)

        def send(client: Client) -> None:
            client.record(events)
            ledger.clicks = total
            ledger.events += ids
            self.tally["events"] += len(ids)

        return send

    def _prices(self, rng: np.random.Generator) -> Callable[[Client], None]:
        ledger, items = self._ledger, rng.choice(ITEMS, 3, replace=False)
        ledger.prices_sent = prices = ledger.prices_sent + np.bincount(items, minlength=ITEMS)

        def send(client: Client) -> None:
            client.upsert(items={"item_id": items, "price": prices[items].astype(np.float32)})
            ledger.prices.append((time.monotonic(), prices))
            self.tally["changes"] += len(items)

        return send

    def _call(self, make: Callable[..., Callable[[Client], None]], seed: int) -> None:
        rng, send = np.random.default_rng(seed), None
        while send or not self._stopped.is_set():
            try:
                with Client(self._site.server.address, timeout=2) as client:
                    for _ in range(_CALLS_PER_CONNECTION):
                        send = send or make(rng)
                        send(client)
                        send = None
                        if self._stopped.wait(_PAUSE_SECONDS):
                            return
            except _PASSING:
                self.tally["retries"] += 1
                time.sleep(0.05)
            except Exception as error:
                self._ledger.expect(False, f"{make.__name__} failed with {error!r}")
                time.sleep(0.5)
