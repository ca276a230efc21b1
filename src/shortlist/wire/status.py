"""Errors as gRPC status codes, in both directions."""

from grpc import StatusCode

from shortlist import errors

_CODES: dict[type[errors.ShortlistError], StatusCode] = {
    errors.TooLargeError: StatusCode.OUT_OF_RANGE,
    errors.InputError: StatusCode.INVALID_ARGUMENT,
    errors.NotFoundError: StatusCode.NOT_FOUND,
    errors.UnauthenticatedError: StatusCode.UNAUTHENTICATED,
    errors.ForbiddenError: StatusCode.PERMISSION_DENIED,
    errors.OverloadedError: StatusCode.RESOURCE_EXHAUSTED,
    errors.ExpiredError: StatusCode.DEADLINE_EXCEEDED,
    errors.UnavailableError: StatusCode.UNAVAILABLE,
    errors.ModelError: StatusCode.FAILED_PRECONDITION,
}
_ERRORS = {code: kind for kind, code in _CODES.items()}


def code_of(error: BaseException) -> StatusCode:
    return next((c for kind, c in _CODES.items() if isinstance(error, kind)), StatusCode.INTERNAL)


def error_of(code: StatusCode, details: str, address: str) -> errors.ShortlistError:
    if code == StatusCode.RESOURCE_EXHAUSTED and "larger than max" in details:
        # gRPC itself refuses a large message, with the code that otherwise means overload.
        return errors.TooLargeError(f"the message is too large ({details}); split the request")
    if code == StatusCode.CANCELLED:
        # This is how gRPC turns away a call that it has not handed to the server yet.
        return errors.UnavailableError(
            f"{address} did not take the call: it is stopping or overloaded, or this client closed"
        )
    if code == StatusCode.UNAVAILABLE:
        details = f"{address} is unavailable: {details}"
    return _ERRORS.get(code, errors.ShortlistError)(details)
