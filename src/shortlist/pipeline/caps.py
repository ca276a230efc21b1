"""Limits how many candidates of a ranking share a value, such as a brand.

Both caps read the ranking lazily, so a top 10 costs about ten steps however many candidates follow.
A candidate whose value is missing is never moved. Neither is a pinned one, though it counts.
"""

import heapq
from collections import Counter, deque
from collections.abc import Callable, Container, Hashable, Iterator

ValueOf = Callable[[int], Hashable | None]


def cap_overall(
    ranking: Iterator[int], value_of: ValueOf, most: int, pinned: Container[int], moved: set[int]
) -> Iterator[int]:
    """The best `most` of each value, and then all the others. Those are added to `moved`."""
    counts: dict[Hashable, int] = {}
    behind = []
    for row in ranking:
        value = value_of(row)
        counts[value] = count = counts.get(value, 0) + 1
        if count <= most or value is None or row in pinned:
            yield row
        else:
            behind.append(row)
    moved.update(behind)
    yield from behind


def cap_in_window(
    ranking: Iterator[int],
    value_of: ValueOf,
    most: int,
    window: int,
    pinned: Container[int],
    moved: set[int],
) -> Iterator[int]:
    """Each place takes the best candidate that leaves at most `most` of its value in `window`.

    Once no candidate fits, the rest follow in their order. Those that had to wait are added to
    `moved`.
    """
    recent: deque[Hashable] = deque()
    counts: Counter[Hashable] = Counter()
    waiting: dict[Hashable, deque[tuple[int, int]]] = {}
    places = enumerate(ranking)
    freed: Hashable = None
    while True:
        # A place frees one value at most, and whoever waits is better than any that is unread.
        if waiting.get(freed) and counts[freed] < most:
            value, (_, row) = freed, waiting[freed].popleft()
        else:
            for place, row in places:
                value = value_of(row)
                if value is None or counts[value] < most or row in pinned:
                    break
                waiting.setdefault(value, deque()).append((place, row))
                moved.add(row)
            else:
                break
        yield row
        recent.append(value)
        counts[value] += 1
        freed = None
        if len(recent) >= window:
            freed = recent.popleft()
            counts[freed] -= 1
    yield from (row for _, row in heapq.merge(*waiting.values()))
