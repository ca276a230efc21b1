"""Settings of the C allocator, for a process that is Shortlist's own. Only glibc has them."""

import ctypes
import platform

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def reuse_large_buffers() -> None:
    """Call before threads start.

    By default a large buffer goes back to the system when it is freed, and the next message or
    chunk faults it in again page by page.
    """
    if _GLIBC is not None:
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 8 << 20)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 32 << 20)
        _GLIBC.mallopt(_M_ARENA_MAX, 2)


def release_memory() -> None:
    """Give the system what is free, as after a version was loaded or retired."""
    if _GLIBC is not None:
        _GLIBC.malloc_trim(0)
