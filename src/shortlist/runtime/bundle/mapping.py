"""Maps a file into memory, optionally with private room that follows it without a gap."""

import ctypes
import mmap
import os
import sys
import weakref
from contextlib import suppress
from pathlib import Path

import numpy as np

from shortlist.inputs.frame import Array

# Python's mmap cannot choose an address, which is what puts a file and private memory side by side.
_mmap = ctypes.CDLL(None, use_errno=True).mmap
_mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64
_mmap.restype = ctypes.c_void_p
HUGE_PAGE = 2 << 20
"""Linux can map a file in pages of this size if it was written in such pieces, or is read anew."""
_MAP_FIXED = 0x10
_MAP_NORESERVE = 0x4000 if sys.platform == "linux" else 0


class MappableFile:
    """It stays open, so it can be mapped again after it was replaced or deleted."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self.size = os.fstat(self._descriptor).st_size

    def map(self, room: int = 0) -> "Mapped":
        """The file's bytes, which must never be written, and then `room` zeros, which may be."""
        mapped = Mapped(self.size + room)
        shared = self.size - self.size % mmap.PAGESIZE if room else self.size
        if shared:
            start, flags = mapped.bytes.ctypes.data, mmap.MAP_SHARED | _MAP_FIXED
            if _mmap(start, shared, mmap.PROT_READ, flags, self._descriptor, 0) != start:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        rest = os.pread(self._descriptor, self.size - shared, shared)
        mapped.bytes[shared : self.size] = np.frombuffer(rest, np.uint8)
        return mapped


class Mapped:
    """Zeros that take memory only where they are written, or a file in their place."""

    def __init__(self, size: int) -> None:
        alignment = HUGE_PAGE if size >= HUGE_PAGE else 1
        self._memory = mmap.mmap(-1, size + alignment, mmap.MAP_PRIVATE | _MAP_NORESERVE)
        whole = np.frombuffer(self._memory, np.uint8)
        self._start = -whole.ctypes.data % alignment
        self.bytes: Array = whole[self._start : self._start + size]

    def ask_for_huge_pages(self) -> None:
        """Rows are read at random, and with small pages each read would also miss the TLB."""
        if hasattr(mmap, "MADV_HUGEPAGE") and len(self.bytes) >= HUGE_PAGE:
            with suppress(OSError):
                self._memory.madvise(mmap.MADV_HUGEPAGE)

    def release(self, start: int, size: int) -> None:
        """A file's pages stay in the system's cache, and no longer count as this process's."""
        ahead = start % mmap.PAGESIZE
        self._memory.madvise(mmap.MADV_DONTNEED, self._start + start - ahead, ahead + size)


def sparse_zeros(count: int, dtype: str) -> Array:
    """Zeros that take memory only where they are written."""
    size = count * np.dtype(dtype).itemsize
    return np.zeros(count, dtype) if size < 1 << 16 else Mapped(size).bytes.view(dtype)
