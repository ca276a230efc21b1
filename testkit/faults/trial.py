"""Runs actions in random order, each during up to two mishaps, and checks what follows."""

import os
import shutil
import signal
import time
import urllib.request
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from random import Random
from typing import TypeVar

import numpy as np
import pyarrow.parquet as pq
from prometheus_client.parser import text_string_to_metric_families

from shortlist import Client
from shortlist.errors import UnavailableError
from testkit.faults import mishaps
from testkit.faults.ledger import CHANGE_SECONDS, Ledger
from testkit.faults.site import MODEL, WORKERS, Site
from testkit.faults.traffic import Traffic
from testkit.faults.workers import Workers

T = TypeVar("T")

_RECOVERY_LOOKS, _LOOK_SECONDS = 1200, 0.05
_KEPT_FOLDERS = 4


class Trial:
    """`ledger.violations` is empty after `run` if the server kept all its promises."""

    def __init__(self, site: Site, seed: int, say: Callable[[str], None] = print) -> None:
        self.ledger, self.faults = Ledger(), Counter[str]()
        self.traffic = Traffic(site, self.ledger, seed)
        self._site, self._rng, self._say = site, Random(seed), say
        self._versions, self._default, self._pinned = ["1"], "1", False
        self._counters: dict[object, float] = {}
        kills = self.kill_a_worker, self.kill_a_worker, self.kill_all_workers, self.kill_the_server
        self._actions = self._dealt([*kills, self.publish, self.roll_back, self.hang_up])
        self._mishaps = self._dealt(mishaps.OF_THE_REPOSITORY)
        site.routing.write_text("format = 1")

    def run(self, steps: int, longest_mishap: float = 2.0) -> None:
        try:
            self._site.start()
            with self.traffic:
                for step in range(steps):
                    self._step(step, self._rng.uniform(0.1, longest_mishap))
            self._check_the_end()
        finally:
            self._site.stop()
        self._check_the_disk()

    def _dealt(self, deck: Sequence[T]) -> Iterator[T]:
        """In random order, and each once before any comes again."""
        while True:
            yield from self._rng.sample(deck, len(deck))

    def _step(self, number: int, seconds: float) -> None:
        rng, site = self._rng, self._site
        action = next(self._actions)
        machine = [m for m in mishaps.OF_THE_MACHINE if site.store or m is not mishaps.paused_store]
        during = rng.sample(machine, rng.randint(0, 2))
        if action not in (self.publish, self.roll_back):
            during.append(next(self._mishaps))
        elif rng.random() < 0.3:
            during.append(mishaps.another_model_compiling)
        if action == self.kill_all_workers and mishaps.cleaned_temporary_folder in during:
            during.pop()  # No process and no disk would be left with the last good state.
        rng.shuffle(during)
        names = [part.__name__ for part in (action, *during)]
        self.faults.update(names)
        self._say(f"{time.strftime('%X')} step {number}: {', '.join(names)}")
        with ExitStack() as stack:
            for mishap in during:
                stack.enter_context(mishap(site, rng))
            time.sleep(rng.uniform(0, seconds / 2))
            action()
            time.sleep(seconds)
        if site.server.process.poll() is not None:
            fatal = self.kill_all_workers, self.kill_the_server
            self.ledger.expect(action in fatal, "the server ended by itself")
            site.stop()
            site.start()
            self._counters.clear()
        self._recover()

    def kill_a_worker(self) -> None:
        self.ledger.kills += 1
        os.kill(
            sorted(self._site.server.worker_pids())[self._rng.randrange(WORKERS)], signal.SIGKILL
        )

    def kill_all_workers(self) -> None:
        self.ledger.kills += 1
        for pid in self._site.server.worker_pids():
            os.kill(pid, signal.SIGKILL)

    def kill_the_server(self) -> None:
        self.ledger.kills += 1
        os.killpg(self._site.server.pid, signal.SIGKILL)
        self._site.server.process.wait()

    def hang_up(self) -> None:
        os.kill(self._site.server.pid, signal.SIGHUP)

    def publish(self) -> None:
        self._versions.append(str(int(self._versions[-1]) + 1))
        self._aim_at(self._versions[-1])
        self._site.publish(self._default)
        if self._pinned:
            self._site.routing.write_text(f"default = {self._default}")
        if len(self._versions) > _KEPT_FOLDERS and self._versions[0] not in self.ledger.eras[-1]:
            shutil.rmtree(self._site.model / self._versions.pop(0))

    def roll_back(self) -> None:
        self._aim_at(self._rng.choice(self._versions))
        self._site.routing.write_text(f"default = {self._default}")
        self._pinned = True

    def _aim_at(self, version: str) -> None:
        self.ledger.eras.append({self._default, version})
        self._default = version

    def _recover(self) -> None:
        """All workers are back on the version that is due, and every kind of call goes through."""
        _await(self._is_whole, "the server did not recover")
        self.ledger.eras.append({self._default})
        before, tally = self.traffic.tally.copy(), self.traffic.tally
        kinds = "rankings", "events", "changes"
        _await(lambda: all(tally[k] > before[k] + 3 for k in kinds), "calls still fail")
        self.ledger.kills += self.ledger.kills % 2
        for key, value in self._scrape().items():
            self.ledger.expect(value >= self._counters.get(key, 0), f"the counter {key} fell")
            self._counters[key] = value

    def _is_whole(self) -> bool:
        server = self._site.server
        with suppress(UnavailableError, OSError), Client(server.address, timeout=60) as client:
            urllib.request.urlopen(f"http://{server.http_address}/v2/health/ready", timeout=60)
            states = [(v.model, v.version, v.state, v.reason) for v in client.status().versions]
            serving = (MODEL, self._default, "serving", "") in states
            return serving and server.metric("shortlist_workers") == WORKERS
        return False

    def _scrape(self) -> dict[object, float]:
        url = f"http://{self._site.server.http_address}/metrics"
        with urllib.request.urlopen(url, timeout=60) as reply:
            families = text_string_to_metric_families(reply.read().decode())
        totals = [s for f in families if f.type in ("counter", "histogram") for s in f.samples]
        return {(sample.name, *sample.labels.values()): sample.value for sample in totals}

    def _check_the_end(self) -> None:
        """With no write under way, each worker has to give exactly what was acknowledged."""
        time.sleep(CHANGE_SECONDS)
        flagged = self.traffic.tally["flagged"]
        with Workers(self._site.server, WORKERS) as workers:
            for client in workers.clients:
                self.traffic.ranking(np.random.default_rng(0))(client)
        self.ledger.expect(self.traffic.tally["flagged"] == flagged, "replies are still flagged")

    def _check_the_disk(self) -> None:
        site, ledger = self._site, self.ledger
        ledger.expect(site.server.process.returncode == 0, "the server did not stop cleanly")
        files = (site.log / "_events").glob("*.parquet")
        logged = Counter(id for file in files for id in pq.read_table(file)["id"].to_pylist())
        lost, extra = Counter(ledger.events) - logged, logged - Counter(ledger.events)
        ledger.expect(not lost, f"{len(lost)} acknowledged events are not in the log")
        ledger.expect(not extra, f"{len(extra)} events are in the log too often")
        for file in (site.log / MODEL).glob("*/*.parquet"):
            pq.read_table(file)
        left = [path.name for path in site.temporary.iterdir()]
        ledger.expect(not left, f"the temporary folder still holds {left}")
        crashes = [
            line
            for log in site.server_logs
            for line in log.split("\n")
            if "Traceback" in line and "log_not_written" not in line
        ]
        ledger.expect(not crashes, f"{len(crashes)} tracebacks, such as {crashes[:1]}")


def _await(condition: Callable[[], bool], otherwise: str) -> None:
    """Looks are counted and not seconds, so that a stall of the whole machine fails nothing."""
    for _ in range(_RECOVERY_LOOKS):
        if condition():
            return
        time.sleep(_LOOK_SECONDS)
    raise AssertionError(otherwise)
