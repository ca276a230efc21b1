"""Puts one worker together, runs it until it is told to stop, and drains it."""

import asyncio
import signal
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

import uvloop
from google.protobuf import descriptor_pool

from shortlist.errors import InputError
from shortlist.server.core import Core
from shortlist.server.extras import Extras
from shortlist.server.grpc.grpcio_transport import GrpcioTransport
from shortlist.server.grpc.health import HEALTH, health_methods
from shortlist.server.grpc.methods import Methods, service_names
from shortlist.server.grpc.nghttp2_transport import Nghttp2Transport
from shortlist.server.grpc.ranker import ranker_methods
from shortlist.server.grpc.reflection import reflection_methods
from shortlist.server.http.app import HttpTransport
from shortlist.server.http.plain import routes_without_features
from shortlist.server.inference import messages
from shortlist.server.inference.grpc_face import inference_methods
from shortlist.server.process import tuning
from shortlist.server.process.listener import Listener
from shortlist.server.process.ports import Ports
from shortlist.server.process.workspace import Workspace
from shortlist.server.profiles import ProfileChanges
from shortlist.server.repository.watcher import open_repository
from shortlist.server.security import Security
from shortlist.server.services import Service
from shortlist.server.settings import Settings
from shortlist.server.telemetry import logs
from shortlist.server.telemetry.metrics import Metrics
from shortlist.system.allocator import release_memory

if TYPE_CHECKING:  # Each is imported only if it is wanted, to keep a plain server small.
    from shortlist.features.logs.request_log import RequestLog
    from shortlist.server.live_features import Live
    from shortlist.server.telemetry.traces import Tracer


def run_worker(
    settings: Settings, ports: Ports, work: Workspace, ready: Callable[[], None]
) -> None:
    """`ready` is called once both ports answer."""
    tuning.tune_process()
    uvloop.run(_run(settings, ports, work, ready))


async def _run(
    settings: Settings, ports: Ports, work: Workspace, ready: Callable[[], None]
) -> None:
    security = Security(settings.security, settings.host)
    async with AsyncExitStack() as stack:
        live = _open_live(settings, work)
        changes = ProfileChanges(work, live)
        services: list[Service] = [live, changes] if live else [changes]
        for service in services:
            stack.push_async_callback(service.close)
        extras = Extras(live, _open_log(settings, stack), _open_tracer(settings, stack))
        repository = (
            open_repository(
                settings, work, live.check, live.provides, changes.follow, live.rule_inputs
            )
            if live
            else open_repository(settings, work, follow=changes.follow)
        )
        release_memory()
        core = Core(settings, repository, extras)
        metrics = Metrics(core.status)

        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        for number in signal.SIGTERM, signal.SIGINT:
            loop.add_signal_handler(number, stop.set)
        loop.add_signal_handler(signal.SIGHUP, security.reload)
        stack.callback(asyncio.create_task(security.watch()).cancel)

        routes = [route for service in services for route in service.http_routes()]
        routes += [] if live else routes_without_features()
        transport = GrpcioTransport if settings.grpc_transport == "grpcio" else Nghttp2Transport
        grpc = transport(_grpc_methods(core, metrics, services), core, security)
        http = HttpTransport(core, security, metrics.text, routes)
        listener = Listener(settings, core.gate)
        await grpc.start(ports, listener)
        await http.start(ports, listener)
        repository.watch()
        ready()
        await stop.wait()

        logs.info("draining")
        repository.stop()
        core.stopping = True
        await asyncio.sleep(settings.drain_delay)
        listener.stop()
        await asyncio.gather(grpc.stop(settings.drain_seconds), http.stop(settings.drain_seconds))
    logs.info("stopped")


def _open_live(settings: Settings, work: Workspace) -> "Live | None":
    if work.features is not None:
        from shortlist.server.live_features import open_live

        return open_live(settings, work)
    if settings.cold_state:
        raise InputError(
            f"--cold-state keeps live features, but {settings.path} has no features.toml"
        )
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
        methods.update(service.grpc_methods(core))
    names = [*service_names(methods), HEALTH]
    pools = [descriptor_pool.Default(), messages.POOL]
    return {**methods, **health_methods(core, names), **reflection_methods(names, pools)}
