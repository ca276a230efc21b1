"""Memory that a server's processes share."""

import os
import resource
import sys
import tempfile


def shared_memory(size: int) -> int:
    """The descriptor of a file of zeros with no name, which nothing that cleans folders can remove.

    On Linux it takes no disk space either. It is smaller if the size of files is limited.
    """
    if sys.platform == "linux":
        descriptor = os.memfd_create("shortlist")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    os.ftruncate(descriptor, size if limit == resource.RLIM_INFINITY else min(size, limit))
    return descriptor
