"""Starts a server: in this process if it has one worker, and under a supervisor otherwise."""

import asyncio
import signal
import sys

from shortlist.errors import ModelError
from shortlist.server.process.ports import Ports, address
from shortlist.server.process.supervisor import Supervisor
from shortlist.server.process.workspace import workspace
from shortlist.server.security import Security
from shortlist.server.settings import Settings
from shortlist.server.telemetry import logs


def serve(settings: Settings) -> None:
    """Returns once SIGTERM or SIGINT has drained the server."""
    if not settings.path.exists():
        raise ModelError(f"{settings.path} does not exist; give a model, a bundle or a repository")
    Security(settings.security, settings.host)
    ports = Ports.take(settings)
    grpc, http = address(ports.grpc), address(ports.http)
    logs.configure(settings.log_level)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    signal.signal(signal.SIGHUP, signal.SIG_IGN)

    def ready() -> None:
        logs.info("ready", grpc=grpc, http=http, workers=settings.workers)
        print(f"ready: grpc {grpc} http {http}", flush=True)

    with workspace(settings) as work:
        if settings.workers > 1:
            asyncio.run(Supervisor(settings, ports, work).run(ready))
        else:
            from shortlist.server.process.wiring import run_worker

            run_worker(settings, ports, work, ready)
