"""Puts one worker together, runs it until it is told to stop, and drains it."""

import asyncio
import signal
from collections.abc import Callable
from contextlib import AsyncExitStack, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import grpc.aio
import uvloop
from google.protobuf import descriptor_pool

from shortlist.errors import InputError
from shortlist.server.core import Core
from shortlist.server.extras import Extras
from shortlist.server.grpc.grpcio_transport import grpcio_server
from shortlist.server.grpc.health import HEALTH, health_methods
from shortlist.server.grpc.methods import Methods, service_names
from shortlist.server.grpc.ranker import ranker_methods
from shortlist.server.grpc.reflection import reflection_methods
from shortlist.server.http.app import start_http
from shortlist.server.http.plain import routes_without_features
from shortlist.server.inference import messages
from shortlist.server.inference.grpc_face import inference_methods
from shortlist.server.process import tuning
from shortlist.server.process.ports import Ports, address, closed_first
from shortlist.server.repository.loader import Loader
from shortlist.server.repository.watcher import Repository
from shortlist.server.security import Security
from shortlist.server.services import Service
from shortlist.server.settings import Settings
from shortlist.server.telemetry import logs
from shortlist.server.telemetry.counters import Counters
from shortlist.server.telemetry.metrics import Metrics
from shortlist.system.allocator import release_memory

if TYPE_CHECKING:  # Each is imported only if it is wanted, to keep a plain server small.
    from shortlist.features.logs.request_log import RequestLog
    from shortlist.server.live_features import Live
    from shortlist.server.telemetry.traces import Tracer


def run_worker(settings: Settings, ports: Ports, work: Path, ready: Callable[[], None]) -> None:
    """`work` is a folder that all workers share. `ready` is called once both ports answer."""
    tuning.tune_process()
    uvloop.run(_run(settings, ports, work, ready))


async def _run(settings: Settings, ports: Ports, work: Path, ready: Callable[[], None]) -> None:
    security, counts = Security(settings.security, settings.host), Counters(work)
    async with AsyncExitStack() as stack:
        live = _open_live(settings)
        services: list[Service] = [live] if live else []  # type: ignore[list-item]
        for service in services:
            stack.push_async_callback(service.close)
        extras = Extras(live, _open_log(settings, stack), _open_tracer(settings, stack))
        loader = Loader(counts, work / "compiled", live.check if live else lambda _: None)
        repository = Repository(settings, loader)
        repository.open()
        release_memory()
        core = Core(settings, repository, counts, extras)
        metrics = Metrics(counts, core.status)

        stop = asyncio.Event()
        for number in signal.SIGTERM, signal.SIGINT:
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        server = grpcio_server(_grpc_methods(core, metrics, services), settings, security)
        port = _listen(server, ports, security)
        await server.start()
        routes = [route for service in services for route in service.http_routes()]
        routes += [] if live else routes_without_features()
        http = await start_http(core, security, ports.http, metrics=metrics.text, routes=routes)
        repository.watch()
        with closed_first(port) if settings.workers > 1 else nullcontext():
            ready()
            await stop.wait()

        logs.info("draining")
        repository.stop()
        core.stopping = True
        await asyncio.sleep(settings.drain_delay)
        closing = asyncio.create_task(http.cleanup())
        await asyncio.gather(
            server.stop(settings.drain_seconds),
            asyncio.wait([closing], timeout=settings.drain_seconds),
        )
    logs.info("stopped")


def _open_live(settings: Settings) -> "Live | None":
    if (settings.path / "features.toml").exists():
        from shortlist.server.live_features import open_live

        return open_live(settings)
    if settings.state or settings.cold_state:
        raise InputError(f"--state keeps live features, but {settings.path} has no features.toml")
    return None


def _open_log(settings: Settings, stack: AsyncExitStack) -> "RequestLog | None":
    if settings.request_log is None:
        return None
    from shortlist.features.logs.request_log import RequestLog

    log = RequestLog(settings.request_log, settings.request_log_sample)
    stack.callback(log.close)
    return log


def _open_tracer(settings: Settings, stack: AsyncExitStack) -> "Tracer | None":
    if settings.otlp_endpoint is None:
        return None
    try:
        from shortlist.server.telemetry.traces import Tracer
    except ModuleNotFoundError:
        raise InputError("--otlp-endpoint needs the extra shortlist[otel]") from None
    tracer = Tracer(settings.otlp_endpoint, settings.trace_sample)
    stack.callback(tracer.close)
    return tracer


def _grpc_methods(core: Core, metrics: Metrics, services: list[Service]) -> Methods:
    methods = {**ranker_methods(core, metrics.cpu_seconds), **inference_methods(core)}
    for service in services:
        methods.update((getattr(service, "grpc_handler", None) or service.grpc_methods)(core))
    names = [*service_names(methods), HEALTH]
    pools = [descriptor_pool.Default(), messages.POOL]
    return {**methods, **health_methods(core, names), **reflection_methods(names, pools)}


def _listen(server: grpc.aio.Server, ports: Ports, security: Security) -> int:
    target, credentials = address(ports.grpc), security.grpc_credentials()
    ports.grpc.close()
    try:
        if credentials is None:
            return server.add_insecure_port(target)
        return server.add_secure_port(target, credentials)
    except RuntimeError:
        raise InputError(f"cannot listen on {target}; choose another with --port") from None
