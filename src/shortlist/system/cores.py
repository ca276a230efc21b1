"""How many cores this process can keep busy."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath


def usable_cores() -> int:
    """The cores that this process may run on, or fewer if its container has a CPU quota."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return min(cores, quota_cores() or cores)


@cache
def quota_cores(
    mount: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> int | None:
    """The tightest CPU quota of this process's control group and its parents, rounded up."""
    quotas = []
    for group in _groups(membership):
        version_2 = [mount / group / "cpu.max"]
        version_1 = [mount / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        for files in version_2, version_1:
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                quotas += [math.ceil(quota / period)] if quota > 0 else []
    return min(quotas, default=None)


def _groups(membership: Path) -> Iterator[PurePosixPath]:
    """A container often sees its own group as the root, so the root always counts."""
    yield PurePosixPath()
    with suppress(OSError, ValueError):
        for line in membership.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                group = PurePosixPath(path.lstrip("/"))
                yield from (group, *group.parents)


def give_way() -> None:
    """Let other work have a core before the calling thread does. Only Linux can tell them apart."""
    if sys.platform == "linux":
        os.nice(10)
