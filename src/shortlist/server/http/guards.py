"""What every request passes before its route: the guards against browsers, and the token check.

A page can make a browser send a request to a local port in two ways. From its own origin, the
browser says so in Origin or Sec-Fetch-Site. After pointing its own DNS name at this machine, the
page is same-origin, but that name is in Host.
"""

import ipaddress
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

from aiohttp import hdrs, web

from shortlist.errors import ForbiddenError, preview
from shortlist.server.security import Security

H = TypeVar("H", bound=Callable[..., Any])

_PRIVATE_SUFFIXES = (".svc", ".local", ".internal")
"""Public DNS cannot give a page such a name, nor one without a dot."""


def writes(handler: H) -> H:
    """Mark a route as needing a full token. An unmarked one takes a read-only token too."""
    vars(handler)["access"] = "write"
    return handler


def open_to_all(handler: H) -> H:
    vars(handler)["access"] = "open"
    return handler


class Guard:
    def __init__(self, security: Security) -> None:
        self._security = security
        self._allowed = {_host_name(name) for name in security.settings.allow_host or ()}
        # A page has no token, and its name is not on the server's certificate.
        self._checks_host = not (
            "*" in self._allowed
            or security.ssl_context()
            or (security.authenticates and not security.loopback)
        )
        self._knows = lru_cache(64)(self._is_known)

    def check(self, request: web.Request) -> None:
        headers = request.headers
        if hdrs.ORIGIN in headers or headers.get("Sec-Fetch-Site", "none") != "none":
            raise ForbiddenError("web pages may not call this server; call it from your backend")
        if self._checks_host and not self._knows(host := headers.get(hdrs.HOST, "localhost")):
            raise ForbiddenError(
                f"the server does not answer to the name {preview([host])}; "
                "call it by its address, "
                "or start it with --allow-host NAME"
            )
        if self._security.has_tokens:
            access: Any = getattr(request.match_info.handler, "access", "read")
            self._security.check(headers.get(hdrs.AUTHORIZATION), access)

    def _is_known(self, host: str) -> bool:
        name = _host_name(host)
        if name == "localhost" or name in self._allowed or _is_address(name):
            return True
        return not self._security.loopback and ("." not in name or name.endswith(_PRIVATE_SUFFIXES))


def _host_name(host: str) -> str:
    """Without the port."""
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    return name.lower()


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
