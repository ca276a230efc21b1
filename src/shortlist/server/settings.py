"""Everything that a server can be told. `shortlist serve` has a flag for each field."""

from dataclasses import dataclass, field
from pathlib import Path

from shortlist.server.security import SecuritySettings
from shortlist.wire import MAX_MESSAGE_BYTES


@dataclass(frozen=True)
class Settings:
    path: Path
    """A trainer's file, a bundle or a repository."""
    host: str = "127.0.0.1"
    port: int = 8001
    http_port: int = 8000
    workers: int = 1
    poll_seconds: float = 1.0
    keep_versions: int = 2
    """How many of each model's highest versions stay loaded."""

    max_candidates: int = 100_000
    max_message_bytes: int = MAX_MESSAGE_BYTES
    max_unread: int = 1024
    """Calls that may wait inside gRPC."""
    max_queue: int = 1024
    """Like the two limits below, this holds for each worker."""
    max_queue_bytes: int = 256 << 20
    max_queue_seconds: float = 0.5

    drain_delay: float = 0.5
    """How long a stopping server says that it is not ready, yet still takes calls."""
    drain_seconds: float = 20.0
    """How long accepted calls then have to finish."""

    state: str | None = None
    """The folder or URL of the store of live features."""
    cold_state: str | None = None
    request_log: Path | None = None
    request_log_sample: float = 1.0

    log_level: str = "info"
    otlp_endpoint: str | None = None
    trace_sample: float = 0.01

    security: SecuritySettings = field(default_factory=SecuritySettings)
