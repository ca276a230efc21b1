"""Errors as HTTP replies, always in the form {"error": "..."}."""

from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError

from shortlist import errors
from shortlist.server.http.bodies import json_reply
from shortlist.server.telemetry import logs

_LONGEST_REASON = 2000
_STATUSES: dict[type[Exception], int] = {
    errors.TooLargeError: 413,
    errors.InputError: 400,
    errors.UnauthenticatedError: 401,
    errors.ForbiddenError: 403,
    errors.NotFoundError: 404,
    errors.ModelError: 409,
    errors.OverloadedError: 429,
    errors.UnavailableError: 503,
    errors.ExpiredError: 504,
}
_HEADERS = {401: {hdrs.WWW_AUTHENTICATE: "Bearer"}, 429: {hdrs.RETRY_AFTER: "1"}}


def failure(request: web.Request, error: Exception) -> web.Response:
    """Call it while the error is being handled, so that a fault's traceback reaches the log."""
    if isinstance(error, errors.ShortlistError):
        status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 500)
        return _reply(status, str(error))
    if isinstance(error, web.HTTPMethodNotAllowed):
        allowed = ", ".join(sorted(error.allowed_methods))
        response = _reply(405, f"expected the method {allowed}, found {request.method}")
        response.headers[hdrs.ALLOW] = allowed
        return response
    if isinstance(error, web.HTTPNotFound):
        path = errors.preview([request.path])
        return _reply(404, f"no such path as {path}; try GET /v1/models or POST /v1/rank")
    if isinstance(error, web.RequestPayloadError | HttpProcessingError | ConnectionError):
        return _reply(400, "the body was cut short, or its chunks are malformed")
    logs.fault("call_failed")
    return _reply(500, "internal error; see the server's log")


def _reply(status: int, reason: str) -> web.Response:
    text = reason[:_LONGEST_REASON].encode(errors="replace").decode()
    response = json_reply({"error": text}, status)
    response.headers.update(_HEADERS.get(status, {}))
    return response
