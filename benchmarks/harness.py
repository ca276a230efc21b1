"""Times rivals in turn, so that the machine's noise falls on all of them alike."""

import json
import os
import statistics
import time
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from testkit.workloads import WORK


def pin(core: int = -1) -> None:
    """Keep this process, and those it starts, on one core where the system can."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {core % (os.cpu_count() or 1)})


def check(ours: ArrayLike, theirs: ArrayLike, tolerance: float = 1e-6) -> None:
    """Nothing is timed before it has given the right scores."""
    ours, theirs = np.squeeze(ours), np.squeeze(theirs)
    worst = np.max(np.abs(ours - theirs) / np.maximum(1, np.abs(theirs)))
    if ours.shape != theirs.shape or not worst <= tolerance:
        raise SystemExit(f"the scores disagree by {worst:.1e}")


def race(
    rivals: Mapping[str, Callable[[], object]], rounds: int = 9, seconds: float = 0.05
) -> dict[str, float]:
    """Each rival's median seconds per call, over interleaved rounds of at least `seconds`."""
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for call in rivals.values():
        call()
    for _ in range(rounds):
        for name, call in rivals.items():
            calls, start = 0, time.perf_counter()
            while not calls or time.perf_counter() - start < seconds:
                call()
                calls += 1
            times[name].append((time.perf_counter() - start) / calls)
    return {name: statistics.median(values) for name, values in times.items()}


def report(name: str, rows: Sequence[Mapping[str, object]]) -> None:
    """Print the rows as a Markdown table, and keep them as JSON."""
    WORK.mkdir(parents=True, exist_ok=True)
    (WORK / f"{name}.json").write_text(json.dumps(rows, indent=1))
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, ["---"] * len(columns)]
    lines += [[_cell(row.get(column, "")) for column in columns] for row in rows]
    print("\n".join(f"| {' | '.join(line)} |" for line in lines), end="\n\n", flush=True)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return str(value)
