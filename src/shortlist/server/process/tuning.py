"""Settings of the process itself that the cost of a request depends on."""

import gc
import resource
import sys
from contextlib import suppress

from shortlist.system.allocator import reuse_large_buffers

_OPEN_FILES = 1 << 16


def tune_process() -> None:
    """Call before threads start, and before any model is loaded."""
    reuse_large_buffers()
    # A request takes the interpreter lock several times, and waits this long each time while
    # another thread loads a version.
    sys.setswitchinterval(0.0005)
    # The usual soft limit of 1,024 open files is too few for a server's connections.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        with suppress(OSError, ValueError):
            wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    # A full collection stops every thread. Keep the modules out of it.
    gc.freeze()
