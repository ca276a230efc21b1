"""Puts one worker together, runs it until it is told to stop, and drains it."""

import asyncio
import signal
from collections.abc import Callable
from contextlib import AsyncExitStack, nullcontext
from pathlib import Path

import grpc.aio
import uvloop
from google.protobuf import descriptor_pool

from shortlist.errors import InputError
from shortlist.server.admission.turns import take_turns_when_busy
from shortlist.server.core import Core, Extras
from shortlist.server.grpc.health import HEALTH, health_methods
from shortlist.server.grpc.ranker import ranker_handler
from shortlist.server.grpc.reflection import reflection_handlers
from shortlist.server.http.app import start_http
from shortlist.server.http.plain import routes_without_features
from shortlist.server.inference import messages
from shortlist.server.inference.grpc_face import inference_handler
from shortlist.server.process import tuning
from shortlist.server.process.ports import Ports, address, closed_first
from shortlist.server.repository.loader import Loader
from shortlist.server.repository.watcher import Repository
from shortlist.server.security import Security
from shortlist.server.settings import Settings
from shortlist.server.telemetry import logs
from shortlist.server.telemetry.counters import Counters
from shortlist.server.telemetry.metrics import Metrics
from shortlist.system.allocator import release_memory
from shortlist.wire import RANKER


def run_worker(settings: Settings, ports: Ports, work: Path, ready: Callable[[], None]) -> None:
    """`work` is a folder that all workers share. `ready` is called once both ports answer."""
    tuning.tune_process()
    uvloop.run(_run(settings, ports, work, ready))


async def _run(settings: Settings, ports: Ports, work: Path, ready: Callable[[], None]) -> None:
    security, counts = Security(settings.security, settings.host), Counters(work)
    async with AsyncExitStack() as stack:
        extras = _open_extras(settings, stack)
        live = extras.live
        loader = Loader(counts, work / "compiled", live.check if live else lambda _: None)
        repository = Repository(settings, loader)
        repository.open()
        release_memory()
        core = Core(settings, repository, counts, extras)
        metrics = Metrics(counts, core.status)

        stop = asyncio.Event()
        for number in signal.SIGTERM, signal.SIGINT:
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        server = _grpc_server(core, extras, metrics, security)
        port = _listen(server, ports, security)
        await server.start()
        routes = live.http_routes() if live else routes_without_features()
        http = await start_http(core, security, ports.http, metrics=metrics.text, routes=routes)
        repository.watch()
        stack.callback(asyncio.create_task(take_turns_when_busy()).cancel)
        with closed_first(port) if settings.workers > 1 else nullcontext():
            ready()
            await stop.wait()

        logs.info("draining")
        repository.stop()
        core.ready = False
        await asyncio.sleep(settings.drain_delay)
        closing = asyncio.create_task(http.cleanup())
        await asyncio.gather(
            server.stop(settings.drain_seconds),
            asyncio.wait([closing], timeout=settings.drain_seconds),
        )
    logs.info("stopped")


def _open_extras(settings: Settings, stack: AsyncExitStack) -> Extras:
    """Each is imported only if it is wanted, to keep a plain server small."""
    live = log = tracer = None
    if (settings.path / "features.toml").exists():
        from shortlist.server.live_features import open_live

        live = open_live(settings)
        stack.push_async_callback(live.close)
    elif settings.state or settings.cold_state:
        raise InputError(f"--state keeps live features, but {settings.path} has no features.toml")
    if settings.request_log is not None:
        from shortlist.server.features_log import open_log

        log = open_log(settings)
        stack.callback(log.close)
    if settings.otlp_endpoint is not None:
        try:
            from shortlist.server.telemetry.traces import Tracer
        except ModuleNotFoundError:
            raise InputError("--otlp-endpoint needs the extra shortlist[otel]") from None
        tracer = Tracer(settings.otlp_endpoint, settings.trace_sample)
        stack.callback(tracer.close)
    return Extras(live, log, tracer)


def _grpc_server(
    core: Core, extras: Extras, metrics: Metrics, security: Security
) -> grpc.aio.Server:
    # gRPC asks the handlers in turn for each call, so the busiest come first.
    handlers = {
        RANKER: ranker_handler(core, metrics.cpu_seconds),
        messages.SERVICE: inference_handler(core),
    }
    if extras.live is not None:
        handlers[extras.live.service] = extras.live.grpc_handler(core)
    services = [*handlers, HEALTH]
    reflection = reflection_handlers(services, [descriptor_pool.Default(), messages.POOL])
    server = grpc.aio.server(
        handlers=[*handlers.values(), *reflection],
        interceptors=security.grpc_interceptors(),
        options=list(_grpc_options(core.settings).items()),
    )
    # A registered method has its own line inside gRPC, so a probe does not wait behind the calls.
    server.add_registered_method_handlers(HEALTH, health_methods(core, services))
    return server


def _grpc_options(settings: Settings) -> dict[str, int]:
    options = {
        "grpc.so_reuseport": int(settings.workers > 1),
        "grpc.max_receive_message_length": settings.max_message_bytes,
        "grpc.enable_channelz": 0,
        "grpc.http2.max_frame_size": 4 << 20,
        # A caller sends only this much until its call is admitted, so a refusal is cheap.
        "grpc.http2.lookahead_bytes": 128 << 10,
        "grpc.http2.bdp_probe": 0,
        # Calls wait inside gRPC too, if they come faster than the event loop can read them.
        "grpc.server.max_pending_requests": settings.max_unread,
        "grpc.server.max_pending_requests_hard_limit": settings.max_unread,
    }
    if settings.workers > 1:
        # A connection stays with one worker. Renewing it evens the load out over time.
        options["grpc.max_connection_age_ms"] = 120_000
    return options


def _listen(server: grpc.aio.Server, ports: Ports, security: Security) -> int:
    target, credentials = address(ports.grpc), security.grpc_credentials()
    ports.grpc.close()
    try:
        if credentials is None:
            return server.add_insecure_port(target)
        return server.add_secure_port(target, credentials)
    except RuntimeError:
        raise InputError(f"cannot listen on {target}; choose another with --port") from None
