"""The features and events that the live feature benchmarks share."""

import time
import uuid

import numpy as np

from shortlist.features.declarations import declare
from shortlist.features.serving import messages

DECLARED = declare("""
session.viewed = {action = "view", length = 1000}
counter.item_views_1h = {action = "view", by = "item", window = "1h"}
counter.item_views_7d = {action = "view", by = "item", window = "7d"}
counter.item_clicks_1h = {action = "click", by = "item", window = "1h"}
counter.item_clicks_1d = {action = "click", by = "item", window = "1d"}
counter.item_likes_30d = {action = "like", by = "item", window = "30d"}
""")
BATCH, CANDIDATES, DAY = 1000, 500, 86400


def make_events(rng, count, users=10_000, items=10_000, days=0.0):
    """Users are uniform, items are Zipf-like, and ids are UUIDs."""
    popularity, noise = 1 / (np.arange(items) + 10), rng.bytes(16 * count)
    return {
        "id": [str(uuid.UUID(bytes=noise[at : at + 16])) for at in range(0, len(noise), 16)],
        "time": time.time() - np.sort(rng.uniform(0, days * DAY, count))[::-1],
        "user": rng.integers(users, size=count),
        "item": rng.choice(items, count, p=popularity / popularity.sum()),
        "action": rng.choice(["view", "click", "like"], count, p=[0.7, 0.25, 0.05]).tolist(),
    }


def batches(events, size=BATCH):
    """As a client sends them."""
    return [
        messages.write_events({name: part[start : start + size] for name, part in events.items()})
        for start in range(0, len(events["id"]), size)
    ]
