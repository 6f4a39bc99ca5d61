"""Refusals. Each message names the cause, and reaches the caller as it is."""

import contextlib
from collections.abc import Iterator
from enum import Enum, auto


class SteppeError(Exception):
    """A request that was understood and turned down, with nothing changed."""


class Fault(Enum):
    """What kind of thing is wrong with an input, for those who sort refusals."""

    MISTAKE = auto()  # for Nomad too
    STRICTER = auto()  # Nomad would take it
    NO_VALUE = auto()  # for a variable
    NO_FILE = auto()
    MISSING_PART = auto()  # of a block


class Invalid(SteppeError):
    """The request itself is wrong."""

    def __init__(self, message: str, fault: Fault = Fault.MISTAKE) -> None:
        super().__init__(message)
        self.fault = fault


class NotFound(SteppeError):
    """The request names something that does not exist."""


class Forbidden(SteppeError):
    """The request asks for something that is never given out."""


class Conflict(SteppeError):
    """The request is sound, but not in the present state."""


class Unavailable(SteppeError):
    """The request may succeed later: a disk is full, or a node or server is out of reach."""


class NewerFormat(Unavailable):
    """Stored data of a later release. It is left as it is."""

    def __init__(self, what: object, found: object, newest: object) -> None:
        super().__init__(
            f"{what} was written by a newer version of Steppe (format {found}; this version "
            f"reads up to {newest}): upgrade Steppe"
        )


# By the names under which they pass from one process to another.
_KINDS: dict[str, type[SteppeError]] = {
    "Invalid": Invalid,
    "NotFound": NotFound,
    "Forbidden": Forbidden,
    "Conflict": Conflict,
    "Unavailable": Unavailable,
}


def name_of(error: SteppeError) -> str:
    return next((name for name, kind in _KINDS.items() if isinstance(error, kind)), "Unavailable")


def named(name: str, message: str) -> SteppeError:
    return _KINDS.get(name, Unavailable)(message)


@contextlib.contextmanager
def os_errors(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unavailable(f"cannot {action}: {error}") from error
