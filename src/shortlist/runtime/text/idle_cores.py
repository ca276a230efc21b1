"""Shares the pieces of one long call with threads that yield their cores to all other work."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import TypeVar

from shortlist.system.cores import give_way, usable_cores

A = TypeVar("A")
B = TypeVar("B")


def map_on_idle_cores(work: Callable[[A], B], pieces: Sequence[A]) -> list[B]:
    """The calling thread works too, and waits for no helper: on a busy machine one may be starved.

    So it may repeat a piece that a helper has not finished. Put the smallest pieces last.
    """
    done: dict[int, B] = {}
    waiting = list(reversed(range(len(pieces))))

    def drain() -> None:
        while True:
            try:
                index = waiting.pop()
            except IndexError:
                return
            done[index] = work(pieces[index])

    spare = usable_cores() - 1
    with suppress(RuntimeError):  # The interpreter is shutting down.
        for _ in range(min(spare, len(pieces) - 1)):
            _helpers(spare).submit(drain)
    try:
        drain()
    finally:
        waiting.clear()
    return [done[at] if at in done else work(piece) for at, piece in enumerate(pieces)]


@cache
def _helpers(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, "idle-core", give_way)
