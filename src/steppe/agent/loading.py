"""Speeds up importing the agent, which is most of its start-up time."""

import contextlib
import gc
import importlib
import os
import re
import ssl
from collections.abc import Iterator
from pathlib import Path

_HASHED_NAME = re.compile(r"[0-9a-f]{8}\.[0-9]+")  # as `openssl rehash` names a certificate


@contextlib.contextmanager
def quickly() -> Iterator[None]:
    """Wrap the agent's imports in this. What they create lives for ever, so the GC can skip it."""
    gc.disable()
    try:
        _import_aiohttp()
        yield
    finally:
        gc.freeze()
        gc.enable()


def _import_aiohttp() -> None:
    """Import aiohttp without its parsing the system's CA bundle twice, which takes about 0.1 s.

    OpenSSL trusts both the bundle and a directory, in which it looks a CA up only on demand.
    Where the directory has all that the bundle has, skipping the bundle leaves the same CAs.
    """
    paths = ssl.get_default_verify_paths()
    if not (paths.cafile and paths.capath and _is_redundant(Path(paths.cafile), paths.capath)):
        return
    variable = paths.openssl_cafile_env
    original = os.environ.get(variable)
    os.environ[variable] = os.devnull
    try:
        importlib.import_module("aiohttp")
    finally:  # tasks and later TLS contexts must see the environment as it was
        if original is None:
            del os.environ[variable]
        else:
            os.environ[variable] = original


def _is_redundant(bundle: Path, directory: str) -> bool:
    """Whether the directory has every certificate of the bundle, under a hashed name."""
    try:
        missing = set(_pem_blocks(bundle))
        for entry in os.scandir(directory):
            if _HASHED_NAME.fullmatch(entry.name) and entry.is_file():
                missing.difference_update(_pem_blocks(Path(entry.path))[:1])
    except OSError:
        return False
    return not missing


def _pem_blocks(file: Path) -> list[bytes]:
    """The label and the Base64 text of each block, without the comments between blocks."""
    return [each.partition(b"-----END")[0] for each in file.read_bytes().split(b"-----BEGIN")[1:]]
