"""Sizing the kernel's table of a process's descriptors."""

import contextlib
import fcntl
import os
import resource


def reserve(count: int) -> None:
    """Grow the table now. Call it before any thread starts.

    With threads, each doubling of the table blocks for an RCU grace period, which is 10 to 20 ms.
    """
    highest = min(count, resource.getrlimit(resource.RLIMIT_NOFILE)[0]) - 1
    root = os.open("/", os.O_PATH)
    with contextlib.suppress(OSError):  # the highest is in use, so the table is large enough
        os.close(fcntl.fcntl(root, fcntl.F_DUPFD_CLOEXEC, highest))
    os.close(root)


def limit(count: int) -> None:
    """Allow only so many descriptors, and reserve them."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(count, hard), hard))
    reserve(count)
