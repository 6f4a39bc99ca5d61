"""What is known of the command line that is being run, and the error for a wrong one."""

from contextvars import ContextVar
from typing import Literal, TypeAlias

Source: TypeAlias = Literal["flag", "environment"]


class UsageError(Exception):
    """The command line is wrong. The message is shown with a pointer to the command's help."""


class Invocation:
    def __init__(self) -> None:
        self.sources: dict[str, Source] = {}  # by parameter. One that has its default is absent
        self.colour: bool | None = None  # None means only in a terminal


_current: ContextVar[Invocation] = ContextVar("invocation")


def begin() -> Invocation:
    _current.set(invocation := Invocation())
    return invocation


def current() -> Invocation:
    return _current.get(None) or begin()
