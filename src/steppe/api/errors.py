"""The API's own errors, and the HTTP response for any `SteppeError`."""

from aiohttp import web

from steppe.base import meters
from steppe.model.errors import Conflict, Forbidden, Invalid, NotFound, SteppeError, Unavailable


class BodyTooLarge(Invalid):
    """The request body is past the limit."""


class Overloaded(Unavailable):
    """The agent is at its limit for this kind of work, and did nothing."""


class TooManyConnections(Overloaded):
    """One client address has more connections than it is allowed."""


class WrongMethod(Invalid):
    def __init__(self, method: str, allowed: list[str]) -> None:
        self.allowed = ", ".join(allowed)
        super().__init__(f"method {method} is not allowed here: use {self.allowed}")


class Unsupported(NotFound):
    """The request needs a capability that Steppe, or the leader's release of it, does not have."""


class RecordMissing(NotFound):
    """A 404 that carries an index, from which a blocking query can wait for the record."""

    def __init__(self, message: str, index: int) -> None:
        super().__init__(message)
        self.index = index


_STATUSES: dict[type, int] = {
    Invalid: 400,
    Forbidden: 403,
    NotFound: 404,
    WrongMethod: 405,
    Conflict: 409,
    BodyTooLarge: 413,
    TooManyConnections: 429,
    Unsupported: 501,
    Unavailable: 503,
    SteppeError: 400,
}


def status_of(error: SteppeError) -> int:
    return next(_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)


def error_response(error: SteppeError) -> web.Response:
    """The error's status, with its message as a plain-text body."""
    response = web.Response(
        status=status_of(error),
        body=str(error).encode(errors="replace"),
        headers={"Content-Type": "text/plain; charset=utf-8", "X-Content-Type-Options": "nosniff"},
    )
    meters.count("steppe.api.refusals", status=str(response.status))
    if isinstance(error, WrongMethod):
        response.headers["Allow"] = error.allowed
    elif isinstance(error, Overloaded):
        response.headers["Retry-After"] = "1"
    elif isinstance(error, RecordMissing):
        response.headers["X-Nomad-Index"] = str(max(error.index, 1))
    return response
