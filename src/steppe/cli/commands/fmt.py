"""`fmt`: lay out HCL files in the usual style."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from steppe.cli.files.sources import display_name, read_text
from steppe.cli.flags import argument, command, switch
from steppe.cli.show.output import echo, write_bytes
from steppe.model.errors import Invalid

_SUFFIXES = ".hcl", ".nomad"


@command()
@argument("paths", multiple=True)
@switch("check", "Change nothing, and exit with 1 if a file would change.")
@switch("list", "Name the files that change.", default=True, to="must_list")
@switch("write", "Replace the files. With false, print them.", default=True)
@switch("recursive", "Also look in subdirectories.")
def fmt(paths: tuple[str, ...], check: bool, must_list: bool, write: bool, recursive: bool) -> int:
    """Lay out the files in PATHS, or in this directory. With -, print standard input."""
    from steppe.hcl import parse
    from steppe.hcl.layout import lay_out

    has_changed = False
    for name in _files(paths or (".",), recursive):
        written = read_text(name)
        parse(written, display_name(name))
        tidy = lay_out(written.replace("\r\n", "\n"))
        tidy = tidy.replace("\n", "\r\n") if "\r\n" in written else tidy
        has_changed |= tidy != written
        if tidy != written and must_list and name != "-":
            echo(name)
        if check:
            continue
        if name == "-" or not write:
            write_bytes(tidy.encode())
        elif tidy != written:
            _replace(Path(name), tidy)
    return int(check and has_changed)


def _files(paths: tuple[str, ...], recursive: bool) -> Iterator[str]:
    for name in paths:
        if name == "-" or not Path(name).is_dir():
            yield name
        else:
            inside = sorted(Path(name).glob("**/*" if recursive else "*"))
            yield from (str(each) for each in inside if each.suffix in _SUFFIXES and each.is_file())


def _replace(file: Path, text: str) -> None:
    try:
        with tempfile.TemporaryDirectory(dir=file.resolve().parent, prefix=".fmt-") as scratch:
            (draft := Path(scratch, "draft")).write_bytes(text.encode())
            shutil.copymode(file, draft)
            draft.replace(file.resolve())
    except OSError as error:
        raise Invalid(f'cannot write "{file}": {error.strerror}') from None
