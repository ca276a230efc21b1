"""Has a busy worker's threads take turns on its core, instead of interrupting each other.

A call passes between gRPC's threads and the event loop about fourteen times. Once the core is full,
those switches are a quarter of its cost, and letting each thread finish what it has saves most of
them. Below that load a thread that wakes should run at once, since the core may be shared.
"""

import asyncio
import os
import sys
from contextlib import suppress
from pathlib import Path
from time import monotonic, process_time

_SAMPLE_SECONDS = 0.03
_BUSY, _STILL_BUSY = 0.85, 0.7
"""Shares of a core."""


async def take_turns_when_busy() -> None:
    """Runs until it is cancelled. It leaves alone a policy that the operator chose."""
    if sys.platform != "linux" or os.sched_getscheduler(0) != os.SCHED_OTHER:
        return
    busy = False
    while True:
        start, cpu = monotonic(), process_time()
        await asyncio.sleep(_SAMPLE_SECONDS)
        share = (process_time() - cpu) / (monotonic() - start)
        if busy != (share > (_STILL_BUSY if busy else _BUSY)):
            busy = not busy
            policy = os.SCHED_BATCH if busy else os.SCHED_OTHER
            for thread in Path("/proc/self/task").glob("*"):
                with suppress(OSError):  # The thread has ended, or a sandbox forbids this.
                    os.sched_setscheduler(int(thread.name), policy, os.sched_param(0))
