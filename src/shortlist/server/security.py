"""Who may call the server: TLS, client certificates and bearer tokens, the same on every face."""

import hashlib
import hmac
import ipaddress
import os
import ssl
from pathlib import Path
from typing import Literal

import grpc

from shortlist.errors import ForbiddenError, InputError, UnauthenticatedError
from shortlist.server.settings import SecuritySettings

Access = Literal["open", "read", "write"]

TOKENS = "SHORTLIST_TOKENS"
READ_TOKENS = "SHORTLIST_READ_TOKENS"


class Security:
    """Reads and checks the settings when it is made, which is before anything listens."""

    def __init__(self, settings: SecuritySettings, host: str) -> None:
        self.settings = settings
        self._full = _read_tokens(settings.token_file, TOKENS)
        self._read_only = _read_tokens(settings.read_token_file, READ_TOKENS)
        self._context = _ssl_context(settings)
        self.has_tokens = bool(self._full or self._read_only)
        self.authenticates = self.has_tokens or settings.tls_client_ca is not None
        self.loopback = is_loopback(host)
        if not (self.loopback or self.authenticates or settings.no_auth):
            raise InputError(
                f"listening on {host!r} lets other machines in, so it needs authentication; give "
                f"--token-file, {TOKENS} or --tls-client-ca, or --no-auth to let anyone call"
            )

    def check(self, authorization: str | None, access: Access) -> None:
        """Refuse unless this value of the Authorization header grants the access."""
        if access == "open" or not self.has_tokens:
            return
        scheme, _, token = (authorization or "").partition(" ")
        if scheme.lower() != "bearer":
            raise UnauthenticatedError("expected the header 'Authorization: Bearer TOKEN'")
        digest = _digest(token.strip())
        full, read_only = _among(digest, self._full), _among(digest, self._read_only)
        if not (full or read_only):
            raise UnauthenticatedError("the bearer token is not one that this server knows")
        if access == "write" and not full:
            raise ForbiddenError("the bearer token is read-only; this call needs a full token")

    def ssl_context(self) -> ssl.SSLContext | None:
        return self._context

    def grpc_credentials(self) -> grpc.ServerCredentials | None:
        settings = self.settings
        if settings.tls_cert is None or settings.tls_key is None:
            return None
        authority = _read(settings.tls_client_ca) if settings.tls_client_ca else None
        pair = _read(settings.tls_key), _read(settings.tls_cert)
        return grpc.ssl_server_credentials([pair], authority, authority is not None)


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


def _ssl_context(settings: SecuritySettings) -> ssl.SSLContext | None:
    cert, key, authority = settings.tls_cert, settings.tls_key, settings.tls_client_ca
    if not (cert or key or authority):
        return None
    if cert is None or key is None:
        raise InputError("TLS needs both --tls-cert and --tls-key")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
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
