"""Explaining a script that was saved on Windows, which the kernel calls missing or malformed."""

import asyncio
import codecs
import contextlib
import os
from collections.abc import Iterator

from steppe.client.allocdir.confinement import AllocTree, locate
from steppe.client.allocdir.directories import READING
from steppe.client.allocdir.paths import within_allocation
from steppe.client.context.hooks import Phase, TaskHook
from steppe.client.context.task import TaskContext
from steppe.drivers.descriptors import closing
from steppe.drivers.driver import LaunchSpec
from steppe.model.errors import SteppeError

_FIRST_LINE_BYTES = 256  # all that the kernel reads
_LEADING_WORDS = 3  # enough for `sh -c SCRIPT`


class ScriptLint(TaskHook):
    """Emits a task event and no more, since some interpreters accept such a script."""

    phase = Phase.CONFIG

    async def prepare(self, ctx: TaskContext, spec: LaunchSpec) -> None:
        if ctx.record.state.started_at or not (ctx.task.templates or ctx.task.artifacts):
            return
        tree = ctx.alloc.node.host.directories.tree(spec.alloc_id, ctx.name)
        host, seen = spec.directories, ctx.driver.seen_by_task(spec.directories)
        for word in list(_command_line(spec))[:_LEADING_WORDS]:
            paths = filter(None, (within_allocation(word, host, seen), f"{ctx.name}/local/{word}"))
            for path in paths:
                if flaw := _flaw(await asyncio.to_thread(_beginning, tree, path)):
                    ctx.emit("Driver", f'The script "{word}" may not run: {flaw}')
                    return


def _command_line(spec: LaunchSpec) -> Iterator[str]:
    for key in ("entrypoint", "command", "args"):
        value = spec.config.get(key)
        words = value if isinstance(value, list | tuple) else [value]
        yield from (word for word in words if isinstance(word, str))


def _beginning(tree: AllocTree, path: str) -> bytes:
    with (
        contextlib.suppress(SteppeError),
        locate(tree, path) as (directory, name, _),
        closing(os.open(name, READING | os.O_NOFOLLOW, dir_fd=directory)) as file,
    ):
        return os.pread(file, _FIRST_LINE_BYTES, 0)  # which takes nothing from a pipe
    return b""


def _flaw(beginning: bytes) -> str:
    if beginning.startswith(codecs.BOM_UTF8 + b"#!"):
        return "it begins with a byte order mark. Save it as UTF-8 without one"
    if beginning.startswith(b"#!") and beginning.partition(b"\n")[0].endswith(b"\r"):
        return "its lines end in CRLF. Save it, or the job file that holds it, with LF"
    return ""
