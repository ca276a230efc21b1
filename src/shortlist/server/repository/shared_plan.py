"""Keeps the plan and the workers' reports in shared memory, and elects the worker that leads."""

import fcntl
import mmap
import pickle
from typing import Generic, TypeVar

import psutil

from shortlist.errors import ModelError
from shortlist.server.process.workspace import SIGNAL_BYTES, Workspace
from shortlist.server.repository.plan import Plan, WorkerReport

T = TypeVar("T")


class SharedValue(Generic[T]):
    """A value with one writer. It is written beside the last one, so a killed writer harms none."""

    def __init__(self, memory: memoryview, initial: T) -> None:
        self.changes = memory[:8].cast("q")
        """At index 0, how often it has been written."""
        half = (len(memory) - 8) // 2
        self._halves = memory[8 : 8 + half], memory[8 + half :]
        self._last = 0, initial

    def read(self) -> T:
        while (changes := self.changes[0]) != self._last[0]:
            half = self._halves[changes % 2]
            data = bytes(half[8 : 8 + int.from_bytes(half[:8])])
            if changes == self.changes[0]:
                self._last = changes, pickle.loads(data)
        return self._last[1]

    def write(self, value: T) -> None:
        if value == self.read():
            return
        data, half = pickle.dumps(value), self._halves[(self.changes[0] + 1) % 2]
        if 8 + len(data) > len(half):
            raise ModelError("the repository has too many versions; serve it from several servers")
        half[: 8 + len(data)] = len(data).to_bytes(8) + data
        self.changes[0] += 1


class SharedPlan:
    def __init__(self, work: Workspace) -> None:
        self._descriptor, self._leads = work.memory, False
        memory = memoryview(mmap.mmap(work.memory, 0))[SIGNAL_BYTES:]
        size = len(memory) // 16 // work.workers * 8
        self.plan = SharedValue(memory[size * work.workers :], Plan())
        self._reports = [
            SharedValue[WorkerReport | None](memory[size * place : size * (place + 1)], None)
            for place in range(work.workers)
        ]
        self.own_report = self._reports.pop(work.place)
        self.own_report.write(None)

    def lead(self) -> bool:
        """Whether this worker leads. It does from when it first finds that no other does."""
        if not self._leads:
            try:
                fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                return False
            self._leads = True
        return True

    def other_reports(self) -> list[WorkerReport]:
        """From the other workers that take calls."""
        reports = (report.read() for report in self._reports)
        return [report for report in reports if report and psutil.pid_exists(report.pid)]
