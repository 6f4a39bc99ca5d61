"""The errors that Steppe expects. Each message names the cause, and is shown to users unchanged."""

import contextlib
from collections.abc import Iterator
from enum import Enum, auto


class SteppeError(Exception):
    """The base of all expected errors: a request was rejected or failed, and changed nothing."""


class InvalidKind(Enum):
    """Why an input is invalid. The job checker uses it to classify its findings."""

    MISTAKE = auto()  # Nomad would reject it too
    STRICTER = auto()  # Nomad would accept it, but Steppe does not
    NO_VALUE = auto()  # an input variable has no value
    NO_FILE = auto()  # a file that it names cannot be read
    MISSING_PART = auto()  # a block lacks a required argument or child block


class Invalid(SteppeError):
    """The request itself is wrong."""

    def __init__(self, message: str, invalid_kind: InvalidKind = InvalidKind.MISTAKE) -> None:
        super().__init__(message)
        self.invalid_kind = invalid_kind


class NotFound(SteppeError):
    """The request names something that does not exist."""


class Forbidden(SteppeError):
    """The request asks for something that is never given out."""


class Conflict(SteppeError):
    """The request is valid, but conflicts with the current state."""


class Unavailable(SteppeError):
    """The request may succeed later: a disk is full, or a node or server is out of reach."""


class NewerFormat(Unavailable):
    """Stored data was written by a later release. It is left untouched."""

    def __init__(self, what: object, found: object, newest: object) -> None:
        super().__init__(
            f"{what} was written by a newer version of Steppe (format {found}; this version "
            f"reads up to {newest}): upgrade Steppe"
        )


# Error types by their wire names, which must not change.
_KINDS: dict[str, type[SteppeError]] = {
    "Invalid": Invalid,
    "NotFound": NotFound,
    "Forbidden": Forbidden,
    "Conflict": Conflict,
    "Unavailable": Unavailable,
}


def error_name(error: SteppeError) -> str:
    """The name under which the error's type is sent to another process."""
    return next((name for name, kind in _KINDS.items() if isinstance(error, kind)), "Unavailable")


def error_from_name(name: str, message: str) -> SteppeError:
    """Rebuild an error that another process sent. An unknown name gives Unavailable."""
    return _KINDS.get(name, Unavailable)(message)


@contextlib.contextmanager
def os_errors(action: str) -> Iterator[None]:
    """Turn an OSError into Unavailable, with the message "cannot <action>: <cause>"."""
    try:
        yield
    except OSError as error:
        raise Unavailable(f"cannot {action}: {error}") from error
