"""Real `shortlist serve` processes on free loopback ports."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

SERVE = [sys.executable, "-m", "shortlist", "serve"]


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen
    address: str
    http_address: str
    log_file: Path

    @property
    def pid(self):
        return self.process.pid

    def worker_pids(self):
        """A server with one worker is that worker."""
        pids = []
        for child in psutil.Process(self.pid).children():
            with suppress(psutil.Error):
                if "shortlist.server.process.worker" in child.cmdline():
                    pids.append(child.pid)
        return pids or [self.pid]

    def log(self):
        return self.log_file.read_text()

    def events(self, name):
        lines = self.log().split("\n")[:-1]
        entries = [json.loads(line) for line in lines if line.startswith("{")]
        return [entry for entry in entries if entry["event"] == name]

    def metric(self, name, **labels):
        """The sum of the samples with these labels, on a server without TLS or tokens."""
        with urllib.request.urlopen(f"http://{self.http_address}/metrics", timeout=60) as reply:
            families = text_string_to_metric_families(reply.read().decode())
        samples = [sample for family in families for sample in family.samples]
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )


@contextmanager
def serve(path, *flags, workers=1, env=None):
    """Later flags override earlier ones, so `flags` can also set the ports."""
    usual = ["--port", 0, "--http-port", 0, "--workers", workers, "--drain-delay", 0]
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        process = subprocess.Popen(
            [*SERVE, *map(str, [path, *usual, *flags])],
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            env={**os.environ, "TMPDIR": folder, **(env or {})},
            start_new_session=True,
        )
        try:
            words = process.stdout.readline().split()
            if words[:1] != ["ready:"]:
                raise RuntimeError(f"the server did not start:\n{Path(log.name).read_text()}")
            yield Server(process, words[2], words[4], Path(log.name))
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(60)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            process.stdout.close()


def wait_for(condition, seconds=120):
    """The condition's first true result."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition did not hold within {seconds} s"
        time.sleep(0.02)
    return result


def family(pid: int) -> list[psutil.Process]:
    parent = psutil.Process(pid)
    return [parent, *parent.children(recursive=True)]


def cpu_seconds(pid: int) -> float:
    """From the system, so that every rival is measured in the same way."""
    if sys.platform == "linux":  # A process's CPU clock, which unlike /proc is not in 10 ms ticks.
        return sum(time.clock_gettime(~process.pid << 3 | 2) for process in family(pid))
    return sum(sum(process.cpu_times()[:2]) for process in family(pid))


def resident_mb(pid: int) -> float:
    return sum(process.memory_info().rss for process in family(pid)) / 1e6
