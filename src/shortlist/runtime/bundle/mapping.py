"""Maps a file into memory, optionally with private room that follows it without a gap."""

import ctypes
import mmap
import os
import sys
import weakref
from pathlib import Path

import numpy as np

from shortlist.inputs.frame import Array

# Python's mmap cannot choose an address, which is what puts a file and private memory side by side.
_mmap = ctypes.CDLL(None, use_errno=True).mmap
_mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64
_mmap.restype = ctypes.c_void_p
_MAP_FIXED = 0x10
_MAP_NORESERVE = 0x4000 if sys.platform == "linux" else 0


class MappableFile:
    """It stays open, so it can be mapped again after it was replaced or deleted."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self.size = os.fstat(self._descriptor).st_size

    def map(self, room: int = 0) -> mmap.mmap:
        """The file's bytes, which must never be written, and then `room` zeros, which may be."""
        memory = _reserve(self.size + room)
        shared = self.size - self.size % mmap.PAGESIZE if room else self.size
        if shared:
            start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
            flags = mmap.MAP_SHARED | _MAP_FIXED
            if _mmap(start, shared, mmap.PROT_READ, flags, self._descriptor, 0) != start:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        if shared < self.size:
            memory[shared : self.size] = os.pread(self._descriptor, self.size - shared, shared)
        return memory


def sparse_zeros(count: int, dtype: str) -> Array:
    """Zeros that take memory only where they are written."""
    return np.ndarray(count, dtype, _reserve(count * np.dtype(dtype).itemsize))


def _reserve(size: int) -> mmap.mmap:
    return mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE | _MAP_NORESERVE)
