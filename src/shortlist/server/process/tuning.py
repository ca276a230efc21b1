"""Settings of the process itself that the cost of a request depends on."""

import gc
import math
import os
import sys
from contextlib import suppress
from pathlib import Path

from shortlist.system.allocator import reuse_large_buffers


def tune_process() -> None:
    """Call before threads start, and before any model is loaded."""
    reuse_large_buffers()
    # A request takes the interpreter lock several times, and waits this long each time while
    # another thread loads a version.
    sys.setswitchinterval(0.0005)
    # A full collection stops every thread. Keep the modules out of it.
    gc.freeze()


def give_way() -> None:
    """Let serving have the core before the calling thread does. Only Linux can tell them apart."""
    if sys.platform == "linux":
        os.nice(10)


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
