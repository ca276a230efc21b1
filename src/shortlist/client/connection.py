"""How to reach a server."""

from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any, TypedDict

import grpc

from shortlist.errors import InputError

File = str | PathLike[str]

_OPTIONS = (
    # Without a pool of its own, every channel of a process shares one connection and so one worker.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 2000),
)


class ClientOptions(TypedDict, total=False):
    """The keywords of `Client` and `AsyncClient`. `Connection` describes them."""

    timeout: float | None
    token: str | None
    tls: bool
    ca: File | None
    cert: File | None
    key: File | None


@dataclass(frozen=True)
class Connection:
    address: str
    timeout: float | None = 30.0
    """In seconds, for each call that does not give its own."""
    token: str | None = field(default=None, repr=False)
    tls: bool = False
    """Use TLS with the system's authorities. `ca` and `cert` imply TLS."""
    ca: File | None = None
    cert: File | None = None
    """With `key`, this client's certificate for mutual TLS."""
    key: File | None = None

    @property
    def metadata(self) -> tuple[tuple[str, str], ...] | None:
        return (("authorization", f"Bearer {self.token}"),) if self.token else None

    def open(self, api: ModuleType) -> Any:
        """A channel of `grpc` or of `grpc.aio`."""
        if self.token and not (self.token.isascii() and self.token.isprintable()):
            raise InputError("expected a token of printable ASCII; look for a stray line break")
        if (self.cert is None) != (self.key is None):
            raise InputError("mutual TLS needs both cert and key")
        if not (self.tls or self.ca or self.cert):
            return api.insecure_channel(self.address, _OPTIONS)
        try:
            pems = [Path(f).read_bytes() if f else None for f in (self.ca, self.key, self.cert)]
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
        return api.secure_channel(self.address, grpc.ssl_channel_credentials(*pems), _OPTIONS)
