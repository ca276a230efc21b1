"""A coroutine whose steps are timed, and which may have begun outside a task."""

from collections.abc import Callable, Coroutine, Generator
from time import monotonic
from typing import Any, TypeVar, cast

T = TypeVar("T")


class Timed(Coroutine[Any, Any, T]):
    """Await it, or make a task of it. `spend` is told how long each step held the loop.

    `begun` holds what the coroutine yielded, if its first step has already been taken.
    """

    def __init__(
        self,
        coroutine: Coroutine[Any, Any, T],
        spend: Callable[[float], None],
        begun: tuple[Any] | None = None,
    ) -> None:
        self._coroutine, self._spend, self._begun = coroutine, spend, begun

    def send(self, value: Any = None) -> Any:
        if self._begun:
            (awaited,), self._begun = self._begun, None
            if awaited is not None:
                # A task takes only a future with this mark, and another task may have cleared it.
                awaited._asyncio_future_blocking = True
            return awaited
        start = monotonic()
        try:
            return self._coroutine.send(value)
        finally:
            self._spend(monotonic() - start)

    __next__ = send

    def throw(self, *error: Any) -> Any:
        if self._begun:
            (awaited,), self._begun = self._begun, None
            if awaited is not None:
                awaited.cancel()
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Generator[Any, Any, T]:
        return cast(Generator[Any, Any, T], self)
