"""Reads the URL of a Valkey or Redis: one node, nodes of a cluster, or Sentinels."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

from valkey import ConnectionPool
from valkey.connection import SSLConnection

from shortlist.errors import InputError

TIMEOUT_SECONDS = 2.0
Address = tuple[str, int]
"""A host and a port, or a socket's path and 0."""


@dataclass(frozen=True, repr=False)
class ValkeyUrl:
    addresses: tuple[Address, ...]
    options: dict[str, Any]
    """For the connection to any node, the password among them."""
    service: str | None
    """The primary's name, if the addresses are those of Sentinels."""
    sentinel_login: dict[str, Any]

    def pool(self, address: Address, sentinel: bool = False) -> Any:
        place = {"host": address[0], "port": address[1]} if address[1] else {"path": address[0]}
        return ConnectionPool(**self.options | place | (self.sentinel_login if sentinel else {}))


def read_url(url: str) -> ValkeyUrl:
    try:
        read = _read(url)
        read.pool(read.addresses[0]).make_connection()
    except (ValueError, TypeError):
        # The library's reason can quote the URL, and so a password.
        raise InputError(
            "expected a URL such as redis://:PASSWORD@HOST:6379/0, or "
            "redis+sentinel://:PASSWORD@HOST:26379,HOST:26379/NAME/0; "
            "write any of / ? # % in a password as %2F %3F %23 %25"
        ) from None
    return read


def _read(url: str) -> ValkeyUrl:
    scheme, _, rest = url.partition("://")
    scheme, _, mode = scheme.lower().partition("+")
    hosts = rest[: min(map(f"{rest}/?#".index, "/?#"))]
    login, at, listed = hosts.rpartition("@")
    parts, service = urlsplit(f"//x{rest[len(hosts) :]}"), None
    path = parts.path
    if mode == "sentinel":
        service, slash, database = path[1:].partition("/")
        path = slash + database
    if service == "" or (scheme != "unix" and not (path.strip("/") or "0").isdigit()):
        raise ValueError
    parse: Any = ConnectionPool.from_url
    pool = parse(f"{scheme}://{login}{at}x{path}?{parts.query}")
    options = {"socket_timeout": TIMEOUT_SECONDS, "socket_connect_timeout": TIMEOUT_SECONDS}
    given = {**options, **pool.connection_kwargs, "connection_class": pool.connection_class}
    if pool.connection_class is SSLConnection:
        given.setdefault("ssl_check_hostname", given.get("ssl_cert_reqs") != "none")
    sentinel_login = {n: given.pop(f"sentinel_{n}", None) for n in ("username", "password")}
    given.pop("host", None)
    if scheme == "unix":
        return ValkeyUrl(((given.pop("path", ""), 0),), given, None, {})
    nodes = [urlsplit(f"//{host}") for host in listed.split(",")]
    usual = 26379 if service else 6379
    addresses = tuple((unquote(n.hostname or "localhost"), n.port or usual) for n in nodes)
    return ValkeyUrl(addresses, given, service and unquote(service), sentinel_login | {"db": 0})
