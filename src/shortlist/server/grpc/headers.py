"""The headers and trailers of gRPC over HTTP/2."""

from urllib.parse import quote

from grpc import StatusCode

from shortlist.errors import InputError, preview
from shortlist.http2 import Headers

RESPONSE = ((b":status", b"200"), (b"content-type", b"application/grpc"))
OK = ((b"grpc-status", b"0"),)

_SECONDS_BY_UNIT = dict(zip(b"HMSmun", (3600, 60, 1, 1e-3, 1e-6, 1e-9), strict=True))
_UNESCAPED = bytes(range(32, 127)).replace(b"%", b"")


def trailers(code: StatusCode, details: str) -> Headers:
    message = quote(details.strip(), _UNESCAPED)
    return (b"grpc-status", b"%d" % code.value[0]), (b"grpc-message", message.encode())


def refusal(code: StatusCode, details: str) -> Headers:
    """A whole response, for a call that gets no message."""
    return *RESPONSE, (b"grpc-accept-encoding", b"gzip,deflate"), *trailers(code, details)


def seconds(timeout: bytes) -> float:
    """The value of a grpc-timeout header, such as 150m."""
    digits = timeout[:-1]
    if not digits.isdigit() or len(digits) > 12 or timeout[-1] not in _SECONDS_BY_UNIT:
        found = preview([timeout.decode(errors="replace")])
        raise InputError(f"expected grpc-timeout as digits and a unit, such as 150m, found {found}")
    return int(digits) * _SECONDS_BY_UNIT[timeout[-1]]
