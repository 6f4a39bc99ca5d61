"""Functions on paths and files. Those that look at the machine need the scope's base directory."""

import base64
import glob
import posixpath
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from steppe.hcl.errors import BadValue, quoted
from steppe.hcl.functions.encoding import from_utf8
from steppe.hcl.functions.function import Function
from steppe.hcl.limits import CALL_COST, MAX_SOURCE_SIZE
from steppe.hcl.scope import Scope, WorkBudget
from steppe.hcl.values import Value, as_string, make_set
from steppe.model.errors import InvalidKind

_ALTERNATIVES = re.compile(r"\{([^{}]*)\}")


def _local(body: Callable[..., Value], arguments: int = 1) -> Function:
    """Wrap a function that uses the file system, so that it fails without a base directory.

    `body` gets the budget and the base directory as its first arguments.
    """

    def guarded(scope: Scope, *texts: str) -> Value:
        if scope.base_dir is None:
            raise BadValue(
                "file system functions are disabled here; "
                "they work when a command reads the job file on your own machine"
            )
        scope.budget.spend(CALL_COST)
        try:
            return body(scope.budget, scope.base_dir, *texts)
        except OSError as error:
            raise BadValue(
                f"cannot read {quoted(texts[0])}: {error.strerror}", InvalidKind.NO_FILE
            ) from None
        except (ValueError, RuntimeError) as error:  # a NUL in the path, or no home directory
            raise BadValue(f"cannot use the path {quoted(texts[0])}: {error}") from None

    return Function(guarded, *[as_string] * arguments, scoped=True)


def _expanded(path: str) -> str:
    return _clean(f"{Path.home()}/{path[1:]}") if path.partition("/")[0] == "~" else path


def _clean(path: str) -> str:
    return posixpath.normpath(path).replace("//", "/")


def _read(budget: WorkBudget, base: Path, path: str) -> bytes:
    with (base / _expanded(path)).open("rb") as file:
        data = file.read(MAX_SOURCE_SIZE + 1)
    budget.spend_on_text(len(data))
    if len(data) > MAX_SOURCE_SIZE:
        raise BadValue(
            f"{quoted(path)} is larger than the limit of {MAX_SOURCE_SIZE >> 20} MiB",
            InvalidKind.STRICTER,
        )
    return data


def _fileexists(_budget: WorkBudget, base: Path, path: str) -> bool:
    file = base / _expanded(path)
    if file.exists() and not file.is_file():
        raise BadValue(f"{quoted(path)} is not a regular file")
    return file.exists()


def _patterns(pattern: str, budget: WorkBudget) -> Iterator[str]:
    """Expand each `{a,b}` in a glob into separate patterns."""
    pending = [pattern.replace("[^", "[!")]
    while pending:
        pattern = pending.pop()
        if not (match := _ALTERNATIVES.search(pattern)):
            yield pattern
            continue
        for choice in match[1].split(","):
            budget.spend(CALL_COST + len(pattern))
            pending.append(pattern[: match.start()] + choice + pattern[match.end() :])


def _fileset(budget: WorkBudget, base: Path, path: str, pattern: str) -> Value:
    root = base / path
    found = []
    for plain in _patterns(pattern, budget):
        for name in glob.iglob(plain, root_dir=root, recursive=True, include_hidden=True):  # noqa: PTH207
            budget.spend(CALL_COST)
            if (root / name).is_file():
                found.append(_clean(name.encode(errors="replace").decode()))
    return make_set(found)


def _basename(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2] or path[:1] or "."


FUNCTIONS = {
    "abspath": _local(lambda _budget, _base, path: _clean(str(Path(path).absolute()))),
    "basename": Function(_basename, as_string),
    "dirname": Function(lambda path: _clean(path[: path.rfind("/") + 1]), as_string),
    "file": _local(lambda *where: from_utf8(_read(*where))),
    "filebase64": _local(lambda *where: base64.b64encode(_read(*where)).decode()),
    "fileexists": _local(_fileexists),
    "fileset": _local(_fileset, arguments=2),
    "pathexpand": _local(lambda _budget, _base, path: _expanded(path)),
}
