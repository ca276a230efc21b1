"""`shortlist serve`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer


class Level(StrEnum):
    debug = "debug"
    info = "info"
    warning = "warning"
    error = "error"


def _flag(name: str, text: str, **limits: Any) -> Any:
    variable = f"SHORTLIST_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", help=text, envvar=variable, **limits)


def command(
    path: Annotated[
        Path,
        typer.Argument(
            help="A trainer's file, a bundle, or a repository laid out as NAME/VERSION/.",
            envvar="SHORTLIST_PATH",
        ),
    ],
    host: Annotated[
        str, _flag("host", "Beyond loopback, callers must authenticate.")
    ] = "127.0.0.1",
    port: Annotated[int, _flag("port", "For gRPC. 0 takes a free one.", min=0, max=65535)] = 8001,
    http_port: Annotated[int, _flag("http-port", "For HTTP and metrics.", min=0, max=65535)] = 8000,
    workers: Annotated[
        int | None, _flag("workers", "Processes. By default, one for each usable core.", min=1)
    ] = None,
    poll_seconds: Annotated[
        float, _flag("poll-seconds", "How often to look for new versions.", min=0.01)
    ] = 1.0,
    keep_versions: Annotated[
        int, _flag("keep-versions", "How many of a model's highest versions stay loaded.", min=1)
    ] = 2,
    max_candidates: Annotated[int, _flag("max-candidates", "In one request.", min=1)] = 100_000,
    max_message_bytes: Annotated[
        int, _flag("max-message-bytes", "After decompression.", min=1024, max=2**31 - 1)
    ] = 64 << 20,
    max_unread: Annotated[
        int, _flag("max-unread", "Calls waiting inside gRPC, per worker.", min=1, max=1_000_000)
    ] = 1024,
    max_queue: Annotated[
        int, _flag("max-queue", "Requests queued in a worker.", min=1, max=1_000_000)
    ] = 1024,
    max_queue_bytes: Annotated[int, _flag("max-queue-bytes", "Their size.", min=1)] = 256 << 20,
    max_queue_seconds: Annotated[
        float, _flag("max-queue-seconds", "Their expected time to score.", min=0)
    ] = 0.5,
    drain_delay: Annotated[
        float, _flag("drain-delay", "Seconds of still taking calls after SIGTERM.", min=0)
    ] = 0.5,
    drain_seconds: Annotated[
        float, _flag("drain-seconds", "How long accepted calls then have to finish.", min=0)
    ] = 20.0,
    state: Annotated[
        str | None, _flag("state", "Where live features are kept.", metavar="DIR|URL")
    ] = None,
    cold_state: Annotated[
        str | None, _flag("cold-state", "Where old session entries move to.", metavar="DIR|URL")
    ] = None,
    request_log: Annotated[
        Path | None, _flag("request-log", "A folder for a Parquet log of requests.")
    ] = None,
    request_log_sample: Annotated[
        float, _flag("request-log-sample", "The share of requests to log.", min=0, max=1)
    ] = 1.0,
    log_level: Annotated[
        Level, _flag("log-level", "debug also logs each refusal.", case_sensitive=False)
    ] = Level.info,
    otlp_endpoint: Annotated[
        str | None, _flag("otlp-endpoint", "Send traces to this OTLP/gRPC URL.", metavar="URL")
    ] = None,
    trace_sample: Annotated[
        float, _flag("trace-sample", "The share to trace, unless the caller chose.", min=0, max=1)
    ] = 0.01,
    token_file: Annotated[Path | None, _flag("token-file", "Bearer tokens, one a line.")] = None,
    read_token_file: Annotated[
        Path | None, _flag("read-token-file", "Tokens that may not record events.")
    ] = None,
    tls_cert: Annotated[Path | None, _flag("tls-cert", "The server's certificate, as PEM.")] = None,
    tls_key: Annotated[Path | None, _flag("tls-key", "Its key.")] = None,
    tls_client_ca: Annotated[
        Path | None, _flag("tls-client-ca", "Require client certificates that it signed.")
    ] = None,
    no_auth: Annotated[bool, _flag("no-auth", "Let anyone call, even beyond loopback.")] = False,
    allow_host: Annotated[
        list[str] | None, _flag("allow-host", "Another name that HTTP callers use. Repeatable.")
    ] = None,
) -> None:
    """Serve models over gRPC and HTTP until SIGTERM or Ctrl-C."""
    from shortlist.server.process.main import serve
    from shortlist.server.process.tuning import usable_cores
    from shortlist.server.security import SecuritySettings
    from shortlist.server.settings import Settings

    security = SecuritySettings(
        token_file=token_file,
        read_token_file=read_token_file,
        tls_cert=tls_cert,
        tls_key=tls_key,
        tls_client_ca=tls_client_ca,
        no_auth=no_auth,
        allowed_hosts=tuple(allow_host or ()),
    )
    settings = Settings(
        path=path,
        host=host,
        port=port,
        http_port=http_port,
        workers=workers or usable_cores(),
        poll_seconds=poll_seconds,
        keep_versions=keep_versions,
        max_candidates=max_candidates,
        max_message_bytes=max_message_bytes,
        max_unread=max_unread,
        max_queue=max_queue,
        max_queue_bytes=max_queue_bytes,
        max_queue_seconds=max_queue_seconds,
        drain_delay=drain_delay,
        drain_seconds=drain_seconds,
        state=state,
        cold_state=cold_state,
        request_log=request_log,
        request_log_sample=request_log_sample,
        log_level=log_level.value,
        otlp_endpoint=otlp_endpoint,
        trace_sample=trace_sample,
        security=security,
    )
    serve(settings)
