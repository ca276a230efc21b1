"""Who may call the server: TLS, client certificates and bearer tokens, the same on every face."""

import asyncio
import hashlib
import hmac
import ipaddress
import os
import ssl
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import grpc

from shortlist.errors import ForbiddenError, InputError, UnauthenticatedError
from shortlist.server.settings import SecuritySettings
from shortlist.server.telemetry import logs

Access = Literal["open", "read", "write"]

TOKENS = "SHORTLIST_TOKENS"
READ_TOKENS = "SHORTLIST_READ_TOKENS"
_WATCH_SECONDS = 0.5


@dataclass(frozen=True)
class _Secrets:
    full_tokens: list[bytes]
    read_tokens: list[bytes]
    contexts: dict[str, ssl.SSLContext | None]
    """By application protocol."""
    grpc: grpc.ServerCertificateConfiguration | None


class Security:
    """Reads and checks the settings when it is made, which is before anything listens."""

    def __init__(self, settings: SecuritySettings, host: str) -> None:
        self.settings = settings
        self._seen, self._secrets = self._stamps(), _read_secrets(settings)
        self.has_tokens = bool(self._secrets.full_tokens or self._secrets.read_tokens)
        self.authenticates = self.has_tokens or settings.tls_client_ca is not None
        self.loopback = is_loopback(host)
        if not (self.loopback or self.authenticates or settings.no_auth):
            raise InputError(
                f"listening on {host!r} lets other machines in, so it needs authentication; give "
                f"--token-file, {TOKENS} or --tls-client-ca, or --no-auth to let anyone call"
            )

    def reload(self) -> None:
        """Tokens and certificates that cannot be used leave the present ones in force."""
        self._seen, settings, secrets = self._stamps(), self.settings, self._secrets
        # Each part by itself, so that a broken certificate cannot keep a revoked token alive.
        parts: dict[str, Callable[[], dict[str, Any]]] = {
            "tokens": lambda: {"full_tokens": _read_tokens(settings.token_file, TOKENS)},
            "read tokens": lambda: {
                "read_tokens": _read_tokens(settings.read_token_file, READ_TOKENS)
            },
            "certificates": lambda: _read_certificates(settings),
        }
        for name, read in parts.items():
            try:
                secrets = replace(secrets, **read())
            except InputError as error:
                logs.warning("secrets_refused", kept=name, reason=str(error))
        self._secrets = secrets
        logs.info("secrets_reloaded")

    async def watch(self) -> None:
        """Reload when a file has changed, and then stayed the same for a moment."""
        earlier = self._seen
        while earlier:
            await asyncio.sleep(_WATCH_SECONDS)
            if earlier == (earlier := self._stamps()) != self._seen:
                self.reload()

    def _stamps(self) -> list[object]:
        return [_stamp(path) for path in vars(self.settings).values() if isinstance(path, Path)]

    def check(self, authorization: str | None, access: Access) -> None:
        """Refuse unless this value of the Authorization header grants the access."""
        if access == "open" or not self.has_tokens:
            return
        scheme, _, token = (authorization or "").partition(" ")
        if scheme.lower() != "bearer":
            raise UnauthenticatedError("expected the header 'Authorization: Bearer TOKEN'")
        digest = _digest(token.strip())
        full, read_only = (
            _among(digest, self._secrets.full_tokens),
            _among(digest, self._secrets.read_tokens),
        )
        if not (full or read_only):
            raise UnauthenticatedError("the bearer token is not one that this server knows")
        if access == "write" and not full:
            raise ForbiddenError("the bearer token is read-only; this call needs a full token")

    def ssl_context(self, protocol: str = "http/1.1") -> ssl.SSLContext | None:
        """For a new connection."""
        return self._secrets.contexts[protocol]

    def grpc_credentials(self) -> grpc.ServerCredentials | None:
        if (first := self._secrets.grpc) is None:
            return None
        mutual = self.settings.tls_client_ca is not None
        return grpc.dynamic_ssl_server_credentials(
            first, lambda: self._secrets.grpc or first, mutual
        )


def _stamp(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _read_secrets(settings: SecuritySettings) -> _Secrets:
    return _Secrets(
        _read_tokens(settings.token_file, TOKENS),
        _read_tokens(settings.read_token_file, READ_TOKENS),
        **_read_certificates(settings),
    )


def _read_certificates(settings: SecuritySettings) -> dict[str, Any]:
    contexts = {protocol: _ssl_context(settings, protocol) for protocol in ("http/1.1", "h2")}
    if settings.tls_cert is None or settings.tls_key is None:
        return {"contexts": contexts, "grpc": None}
    authority = _read(settings.tls_client_ca) if settings.tls_client_ca else None
    pair = _read(settings.tls_key), _read(settings.tls_cert)
    return {
        "contexts": contexts,
        "grpc": grpc.ssl_server_certificate_configuration([pair], authority),
    }


def is_loopback(host: str) -> bool:
    """Other names are not looked up: they could point elsewhere by the time of the bind."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _read_tokens(file: Path | None, variable: str) -> list[bytes]:
    """A source that is given but empty is refused, since it would turn authentication off."""
    sources = {}
    if file is not None:
        lines = _read(file).decode("utf-8-sig", "replace").splitlines()
        sources[str(file)] = [line for line in lines if not line.lstrip().startswith("#")]
    if variable in os.environ:
        sources[variable] = os.environ[variable].replace("\n", ",").split(",")
    digests: list[bytes] = []
    for source, entries in sources.items():
        tokens = [entry.strip() for entry in entries if entry.strip()]
        if not tokens:
            raise InputError(f"{source} holds no token; add one, or leave the setting out")
        for number, token in enumerate(tokens, 1):
            if not (token.isascii() and token.isprintable()) or " " in token:
                raise InputError(f"{source}: expected token {number} as ASCII without spaces")
        digests += map(_digest, tokens)
    return digests


def _digest(token: str) -> bytes:
    """Digests have one length, so the time of a comparison says nothing about a token's."""
    return hashlib.sha256(token.encode(errors="backslashreplace")).digest()


def _among(digest: bytes, known: list[bytes]) -> bool:
    return sum(hmac.compare_digest(digest, other) for other in known) > 0


def _ssl_context(settings: SecuritySettings, protocol: str) -> ssl.SSLContext | None:
    cert, key, authority = settings.tls_cert, settings.tls_key, settings.tls_client_ca
    if not (cert or key or authority):
        return None
    if cert is None or key is None:
        raise InputError("TLS needs both --tls-cert and --tls-key")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.set_alpn_protocols([protocol])
    try:
        # Without a password, OpenSSL would wait for one at the terminal.
        context.load_cert_chain(cert, key, password=b"")
    except OSError as error:
        raise InputError(
            f"expected a PEM certificate in {cert} and its unencrypted key in {key}: "
            f"{error.strerror}"
        ) from None
    if authority is not None:
        context.verify_mode = ssl.CERT_REQUIRED
        try:
            context.load_verify_locations(authority)
        except OSError as error:
            reason = f"expected PEM certificates in {authority}: {error.strerror}"
            raise InputError(reason) from None
    return context


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
