"""Settings of the process itself that the cost of a request depends on."""

import ctypes
import gc
import math
import os
import platform
import sys
from contextlib import suppress
from pathlib import Path

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def tune_process() -> None:
    """Call before threads start, and before any model is loaded."""
    if _GLIBC is not None:
        # By default a large message's buffers go back to the system when it is freed, and the
        # next message faults them in again page by page.
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 8 << 20)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 32 << 20)
        _GLIBC.mallopt(_M_ARENA_MAX, 2)
    # A request takes the interpreter lock several times, and waits this long each time while
    # another thread loads a version.
    sys.setswitchinterval(0.0005)
    # A full collection stops every thread. Keep the modules out of it.
    gc.freeze()


def give_way() -> None:
    """Let serving have the core before the calling thread does. Only Linux can tell them apart."""
    if sys.platform == "linux":
        os.nice(10)


def release_memory() -> None:
    """Give the system what loading a version, or retiring one, left free."""
    if _GLIBC is not None:
        _GLIBC.malloc_trim(0)


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that this process may run on, or fewer if its container has a CPU quota."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    for files in ["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]:
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores
