"""Spreads work over the cores without letting it pile up in memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol, TypeVar

from shortlist.system.cores import usable_cores

A = TypeVar("A")
B = TypeVar("B")


class Mapper(Protocol):
    """Like the built-in `map`: lazy, and in order."""

    def __call__(self, function: Callable[[A], B], items: Iterable[A], /) -> Iterator[B]: ...


def chunk_bytes() -> int:
    """More cores get smaller chunks, so that about as much is in flight on any machine."""
    return max(1 << 19, min(4 << 20, (32 << 20) // usable_cores()))


def thread_map(function: Callable[[A], B], items: Iterable[A], /) -> Iterator[B]:
    """A `Mapper` on a thread per core, for functions that release the GIL."""
    workers = usable_cores()
    pending: deque[Future[B]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > workers + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
