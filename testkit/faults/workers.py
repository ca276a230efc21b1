"""One connection to each of a server's workers, to see whether they agree."""

import os
import signal
from contextlib import suppress

import psutil

from shortlist import Client
from shortlist.errors import UnavailableError
from testkit.servers import Server, wait_for


class Workers:
    """`clients` and `pids` are in the same order."""

    def __init__(self, server: Server, count: int = 2) -> None:
        self.server, self._count = server, count
        self._clients: dict[int, Client] = {}
        self.connect()

    @property
    def clients(self) -> list[Client]:
        return list(self._clients.values())

    @property
    def pids(self) -> list[int]:
        return list(self._clients)

    def connect(self) -> None:
        """Waits until all workers are up. The system picks a connection's worker by chance."""
        wait_for(lambda: len(self._clients) == self._count or self._try_a_connection(), 60)

    def kill(self, pid: int) -> None:
        os.kill(pid, signal.SIGKILL)
        self._clients.pop(pid).close()

    def restart_each(self) -> None:
        """One after the other, so that the lead changes hands."""
        for pid in self.pids:
            self.kill(pid)
            self.connect()

    def _try_a_connection(self) -> None:
        before, client = self._peers(), Client(self.server.address)
        with suppress(UnavailableError):
            client.status()
            new = [pid for peer, pid in self._peers().items() if peer not in before]
            if len(new) == 1 and self._clients.setdefault(new[0], client) is client:
                return
        client.close()

    def _peers(self) -> dict[object, int]:
        """The worker that holds each connection to the gRPC port."""
        port, peers = int(self.server.address.rpartition(":")[2]), {}
        for pid in self.server.worker_pids():
            with suppress(psutil.Error):
                found = psutil.Process(pid).net_connections("tcp")
                peers |= {one.raddr: pid for one in found if one.raddr and one.laddr.port == port}
        return peers

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *_: object) -> None:
        for client in self.clients:
            client.close()
