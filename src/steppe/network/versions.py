"""The versions of the installed CNI plugins. Each is asked once, and again if its file changes."""

import contextlib
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

_VERSION = re.compile(rb"\bv?\d+\.\d+\.\d+\S*")
_TIMEOUT_SECONDS = 1
_AT_ONCE = 8


def plugin_versions(cni_path: str, cache_file: Path) -> dict[str, str]:
    """Each plugin's version, by name. `cache_file` keeps the answers across restarts."""
    directories = map(Path, filter(None, reversed(cni_path.split(":"))))
    plugins = {each.name: each for path in directories for each in path.glob("*") if _runs(each)}
    stamps = {plugin: f"{plugin} {plugin.stat().st_ctime_ns}" for plugin in plugins.values()}
    known: dict[str, str] = {}
    with contextlib.suppress(OSError, msgspec.DecodeError):
        known = msgspec.json.decode(cache_file.read_bytes(), type=dict[str, str])
    if new := [plugin for plugin, stamp in stamps.items() if stamp not in known]:
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            known.update(zip(map(stamps.__getitem__, new), pool.map(_ask, new), strict=True))
        with contextlib.suppress(OSError):  # a full disk must not keep the agent from starting
            cache_file.write_bytes(msgspec.json.encode(known))
    return {name: known[stamps[plugin]] for name, plugin in plugins.items()}


def _runs(file: Path) -> bool:
    return os.access(file, os.X_OK) and file.is_file()


def _ask(plugin: Path) -> str:
    """Run a plugin with no command, which makes it print its version on its first line."""
    try:
        done = subprocess.run(
            [plugin], input=b"", capture_output=True, env={}, timeout=_TIMEOUT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return "unknown"
    found = _VERSION.search((done.stderr + done.stdout).partition(b"\n")[0])
    return found[0].decode(errors="replace") if found else "unknown"
