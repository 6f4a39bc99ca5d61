"""The local terminal during `alloc exec`: raw mode, standard input and the escape sequence."""

import contextlib
import os
import termios
import tty
from collections.abc import Iterator

STDIN = 0


class DisconnectRequested(Exception):
    """The user typed the escape sequence."""


@contextlib.contextmanager
def raw_mode() -> Iterator[None]:
    saved = termios.tcgetattr(STDIN)
    tty.setraw(STDIN, termios.TCSANOW)  # which keeps what has been typed ahead
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # the terminal may have hung up
            termios.tcsetattr(STDIN, termios.TCSADRAIN, saved)


def read_input() -> Iterator[bytes]:
    with contextlib.suppress(OSError):  # closed, or hung up
        while data := os.read(STDIN, 2**15):
            yield data


def unescaped(chunks: Iterator[bytes], escape: bytes) -> Iterator[bytes]:
    """Filter input. At a line's start, `escape` and a dot disconnect, and two `escape` send one."""
    at_line_start, is_escaped = True, False
    for chunk in chunks:
        passed = b""
        for key in map(int.to_bytes, chunk):
            if is_escaped and key == b".":
                raise DisconnectRequested
            if is_escaped and key != escape:
                passed += escape
            is_escaped = at_line_start and key == escape
            at_line_start = key in b"\r\n"
            if not is_escaped:
                passed += key
        if passed:
            yield passed
