"""The shape of a request without its values, by which plans for serving it are remembered."""

from collections.abc import Callable
from threading import Lock
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

_LAYOUTS = 32
_NAME_BYTES = 8 << 20
_BYTES_PER_NAME = 64


class Layout(NamedTuple):
    names: tuple[str, ...] | None
    """Of the candidates' columns. None for a bare matrix."""
    width: int
    shared: tuple[str, ...] = ()
    """The names in the context."""
    has_ids: bool = False
    has_user: bool = False
    ordered: bool = True
    """False if the columns came as a dict or a JSON object, whose order means nothing."""


class PerLayout(Generic[T]):
    """Remembers what `make` gave for the latest layouts. Threads can share it.

    Callers choose the names, so both the number of layouts and the size of their names are bounded.
    """

    def __init__(self, make: Callable[[Layout], T]) -> None:
        self._make = make
        self._made: dict[Layout, T] = {}
        self._bytes = 0
        self._lock = Lock()

    def __call__(self, layout: Layout) -> T:
        try:
            return self._made[layout]
        except KeyError:
            pass
        made, size = self._make(layout), _size(layout)
        with self._lock:
            if size <= _NAME_BYTES and layout not in self._made:
                while len(self._made) >= _LAYOUTS or self._bytes + size > _NAME_BYTES:
                    oldest = next(iter(self._made))
                    self._bytes -= _size(oldest)
                    del self._made[oldest]
                self._made[layout] = made
                self._bytes += size
        return made


def _size(layout: Layout) -> int:
    return sum(len(name) + _BYTES_PER_NAME for name in (*(layout.names or ()), *layout.shared))
