"""Moves a benchmark into a network of its own."""

import os
import shlex
import socket
import sys
from pathlib import Path

_SANDBOX = Path(__file__).resolve().parents[1] / "tests/acceptance/sandbox"


def enter():
    """Run this command again inside the sandbox, with this Python's Steppe and Envoy."""
    if "host0" in dict(socket.if_nameindex()).values():
        return
    environment = os.environ | {
        "AGENT": shlex.join([sys.executable, "-m", "steppe"]),
        "PATH": os.pathsep.join([os.environ["PATH"], str(Path(sys.executable).parent)]),
    }
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # or every agent would compile Steppe anew
    os.execve(_SANDBOX, [_SANDBOX, sys.executable, *sys.orig_argv[1:]], environment)
