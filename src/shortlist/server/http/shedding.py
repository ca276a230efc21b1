"""Refuses HTTP requests under overload before aiohttp sees them, which costs a fraction as much.

It follows a connection only while each request is plain: a whole head in one read, one
Content-Length, and nothing sent ahead of the last answer. After anything else it leaves that
connection to aiohttp, where the same admission rule applies.
"""

import mmap
import re
import socket
import sys
from collections.abc import Callable
from contextlib import suppress

from shortlist.server.admission.gate import OVERLOADED

_HEAD = re.compile(rb"(?:GET|POST) /[!-~]* HTTP/1\.1\r\n(?:[\w-]+:[\t -~]*\r\n)+\r\n")
_FRAMING = re.compile(
    rb"\n(content-length|transfer-encoding|expect|upgrade|connection(?!: keep-alive\r)): *([^\r]*)"
)
_LONGEST_HEAD = 4096
_BODY = b'{"error":"%b"}' % OVERLOADED.encode()
REFUSAL = (
    b"HTTP/1.1 429 Too Many Requests\r\nContent-Type: application/json\r\nRetry-After: 1\r\n"
    b"Content-Length: %d\r\n\r\n%b" % (len(_BODY), _BODY)
)
_UNUSED = mmap.mmap(-1, 8 << 20)
"""Never written to, so it takes no memory."""


class Shedder:
    """`refuses` is given a POST's Content-Length. If it says yes, it has also sent `REFUSAL`."""

    def __init__(self, refuses: Callable[[int], bool], plain: socket.socket | None) -> None:
        self._refuses = refuses
        self._socket = plain if sys.platform == "linux" else None
        self._following, self._dropping, self._awaits_answer = True, False, False
        self._left = 0
        """Of the present request."""

    def answered(self) -> None:
        self._awaits_answer = False

    def filter(self, data: bytes) -> bytes:
        """What aiohttp should get of these bytes."""
        if not (self._following and data):
            return data
        if not self._left:
            head = None if self._awaits_answer else _HEAD.match(data, 0, _LONGEST_HEAD)
            length = None if head is None else _body_length(head[0])
            if head is None or length is None:
                self._following = False
                return data
            self._left = head.end() + length
            self._dropping = data.startswith(b"POST") and self._refuses(length)
            self._awaits_answer = not self._dropping
        taken = min(len(data), self._left)
        self._left -= taken
        self._following = taken == len(data)
        if not self._dropping:
            return data
        if self._left and self._socket is not None:
            with suppress(OSError):  # With MSG_TRUNC, Linux drops the bytes and copies none.
                most = min(self._left, len(_UNUSED))
                self._left -= self._socket.recv_into(_UNUSED, most, socket.MSG_TRUNC)
        return data[taken:]


def _body_length(head: bytes) -> int | None:
    match _FRAMING.findall(head.lower()):
        case []:
            return 0
        case [(b"content-length", digits)] if digits.isdigit() and len(digits) < 12:
            return int(digits)
    return None
