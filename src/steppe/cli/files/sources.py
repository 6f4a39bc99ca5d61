"""Reads the files that a command is given, and writes example files."""

import sys
from pathlib import Path

from steppe.model.errors import Conflict, Invalid

LARGEST_FILE = 32 * 2**20


def read_bytes(path: str) -> bytes:
    """A file's content, or standard input's for `-`."""
    try:
        if path == "-":
            content = sys.stdin.buffer.read(LARGEST_FILE + 1)
        else:
            with Path(path).open("rb") as file:
                content = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise Invalid(f'cannot read "{path}": {error.strerror}') from None
    if len(content) > LARGEST_FILE:
        raise Invalid(f"{display_name(path)} is larger than the limit of {LARGEST_FILE >> 20} MiB")
    return content


def read_text(path: str) -> str:
    content = read_bytes(path)
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Invalid(
            f"{display_name(path)}:{line}: this is not UTF-8 text. Save the file as UTF-8."
        ) from None


def write_new(path: str | Path, text: str) -> None:
    try:
        with Path(path).open("x") as file:
            file.write(text)
    except FileExistsError:
        raise Conflict(f'"{path}" already exists. Give another name.') from None


def display_name(path: str) -> str:
    return "<stdin>" if path == "-" else path
