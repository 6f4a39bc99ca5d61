"""Importing the agent, which is most of the time that it takes to start."""

import contextlib
import gc
import ssl
from collections.abc import Iterator
from typing import Any

_read_authorities = ssl.SSLContext.set_default_verify_paths


@contextlib.contextmanager
def quickly() -> Iterator[None]:
    """For the imports. All that they make stays, so the collector need never look at it."""
    gc.disable()
    try:
        with authorities_deferred():
            yield
    finally:
        gc.freeze()
        gc.enable()


@contextlib.contextmanager
def authorities_deferred() -> Iterator[None]:
    """A TLS context made meanwhile reads the system's authorities at its first connection.

    On import, aiohttp reads them twice. That takes a tenth of a second, and few agents use them.
    """
    ssl.SSLContext.set_default_verify_paths = _defer  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        del ssl.SSLContext.set_default_verify_paths  # which uncovers that of its base class


def _defer(context: ssl.SSLContext) -> None:
    def wrap_bio(*arguments: Any, **options: Any) -> ssl.SSLObject:
        del context.wrap_bio
        _read_authorities(context)
        return context.wrap_bio(*arguments, **options)

    context.wrap_bio = wrap_bio  # type: ignore[method-assign]
