"""Everything that a server can be told. `shortlist serve` makes a flag of each field."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from shortlist.system.cores import usable_cores
from shortlist.wire import MAX_MESSAGE_BYTES


@dataclass(frozen=True)
class Flag:
    """How a setting appears on the command line."""

    help: str
    min: float | None = None
    max: float | None = None
    metavar: str | None = None


@dataclass(frozen=True)
class SecuritySettings:
    """Paths only, so that settings can be logged."""

    token_file: Annotated[Path | None, Flag("A file of bearer tokens, one a line.")] = None
    read_token_file: Annotated[
        Path | None, Flag("A file of tokens that may score and read, but change nothing.")
    ] = None
    tls_cert: Annotated[Path | None, Flag("The server's certificate chain, as PEM.")] = None
    tls_key: Annotated[Path | None, Flag("The certificate's unencrypted key, as PEM.")] = None
    tls_client_ca: Annotated[
        Path | None, Flag("Require client certificates that this authority signed.")
    ] = None
    no_auth: Annotated[bool, Flag("Let anyone call, even from other machines.")] = False
    allow_host: Annotated[
        list[str] | None, Flag("Another host name that HTTP callers use. Repeatable.")
    ] = None


@dataclass(frozen=True)
class Settings:
    path: Path
    """A trainer's file, a bundle or a repository."""
    names: Annotated[
        str | None,
        Flag(
            "Names for the columns of a lone model that was trained without them, in order, or "
            "a feature map file.",
            metavar="A,B,...|FILE",
        ),
    ] = None
    host: Annotated[
        str, Flag("The address to listen on. Beyond loopback, callers must authenticate.")
    ] = "127.0.0.1"
    port: Annotated[int, Flag("The port for gRPC. 0 takes a free one.", 0, 65535)] = 8001
    http_port: Annotated[int, Flag("The port for HTTP and metrics.", 0, 65535)] = 8000
    workers: Annotated[
        int, Flag("How many processes serve. By default, one for each usable core.", 1)
    ] = field(default_factory=usable_cores)
    poll_seconds: Annotated[float, Flag("How often to look for new versions.", 0.01)] = 1.0
    removal_delay: Annotated[
        float, Flag("Seconds that something deleted from the repository keeps serving.", 0)
    ] = 4.0
    keep_versions: Annotated[
        int, Flag("How many of each model's highest versions stay loaded.", 1)
    ] = 2

    max_candidates: Annotated[int, Flag("The most candidates in one request.", 1)] = 100_000
    max_message_bytes: Annotated[
        int, Flag("The largest message or body, after decompression.", 1024, 2**31 - 1)
    ] = MAX_MESSAGE_BYTES
    max_queue: Annotated[
        int, Flag("The most requests that one worker holds at a time.", 1, 1_000_000)
    ] = 1024
    max_queue_bytes: Annotated[
        int, Flag("The most bytes of requests that one worker holds at a time.", 1)
    ] = 256 << 20
    max_queue_seconds: Annotated[
        float, Flag("Refuse a request that would have to wait longer than this.", 0)
    ] = 0.5
    max_connections: Annotated[
        int, Flag("The most connections to one worker, over both ports.", 1)
    ] = 10_000
    max_connection_age: Annotated[
        float, Flag("Seconds after which a caller is asked to connect anew, to spread load.", 0.1)
    ] = 120.0
    peer_timeout: Annotated[
        float, Flag("Seconds that a caller has to send a request, or to read a reply.", 0.1)
    ] = 60.0
    grpc_transport: Annotated[
        Literal["nghttp2", "grpcio"],
        Flag("What carries gRPC. grpcio is the slower reference."),
    ] = "nghttp2"
    max_unread: Annotated[
        int, Flag("With --grpc-transport grpcio, the most calls that wait inside it.", 1, 1_000_000)
    ] = 1024

    drain_delay: Annotated[
        float, Flag("How long a stopping server is not ready, yet still takes calls.", 0)
    ] = 0.5
    drain_seconds: Annotated[
        float, Flag("How long a stopping server waits for the calls that it accepted.", 0)
    ] = 20.0

    state: Annotated[
        str | None, Flag("The store of live features and changed profiles.", metavar="DIR|URL")
    ] = None
    cold_state: Annotated[
        str | None, Flag("The store that old session entries move to.", metavar="DIR|URL")
    ] = None
    request_log: Annotated[Path | None, Flag("A folder for a Parquet log of requests.")] = None
    request_log_sample: Annotated[float, Flag("The share of requests to log.", 0, 1)] = 1.0

    log_level: Annotated[
        Literal["debug", "info", "warning", "error"],
        Flag("How much to log. debug adds each refused request."),
    ] = "info"
    no_input_health: Annotated[
        bool, Flag("Do not sample requests for the metrics of each input.")
    ] = False
    otlp_endpoint: Annotated[
        str | None, Flag("Send traces to this OTLP/gRPC URL.", metavar="URL")
    ] = None
    trace_sample: Annotated[
        float, Flag("The share of requests to trace, unless the caller chose.", 0, 1)
    ] = 0.01

    security: SecuritySettings = field(default_factory=SecuritySettings)
