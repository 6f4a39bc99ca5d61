"""`alloc exec` and `job action`."""

import json
import os
from typing import NamedTuple

from steppe.cli.commands.alloc.target import (
    AllocSelector,
    allocation_of,
    selector_flags,
    task_of,
    tasks_of,
)
from steppe.cli.flags import api_command, argument, flag_group, option, switch
from steppe.cli.http.client import ApiClient, route
from steppe.cli.http.lookup import ALLOCATION, choose, find, find_job
from steppe.cli.invocation import UsageError
from steppe.model.errors import NotFound


class ExecOptions(NamedTuple):
    """The `-i`, `-t` and `-e` flags, which say how this terminal attaches to the remote command."""

    stdin: bool
    tty: bool | None
    escape: str

    def run(self, client: ApiClient, path: str, **query: object) -> int:
        if self.tty and not (self.stdin and os.isatty(0)):
            raise UsageError("-t needs -i, and a terminal as standard input.")
        if self.escape != "none" and len(self.escape.encode(errors="replace")) != 1:
            raise UsageError('-e takes one ASCII character, or "none".')
        from steppe.cli.commands.alloc.session import run_session

        tty = self.stdin and os.isatty(0) and os.isatty(1) if self.tty is None else self.tty
        escape = self.escape.encode() if tty and self.escape != "none" else None
        return run_session(client, path, query, stdin=self.stdin, tty=tty, escape=escape)


_exec_flags = flag_group(
    "exec_options",
    ExecOptions,
    switch("i", "Do not pass on standard input.", to="stdin", default=True),
    switch("t", "Give it a terminal, as is the default on a terminal.", to="tty", default=None),
    option("e", "This and a dot, at a line's start, disconnect.", to="escape", default="~"),
)


@api_command(flags_first=True)
@argument("allocation")
@argument("command", multiple=True, required=True)
@option("task", "The task, if there is more than one.")
@selector_flags
@_exec_flags
def execute(
    client: ApiClient,
    allocation: str,
    command: tuple[str, ...],
    task: str | None,
    selector: AllocSelector,
    exec_options: ExecOptions,
) -> int:
    """Run a command inside a task, and exit as it does. Options go before ALLOCATION."""
    found = selector.select(client, allocation, task)
    path = route("client", "allocation", found["ID"], "exec")
    return exec_options.run(client, path, task=task_of(found, task), command=json.dumps(command))


@api_command()
@argument("name", metavar="ACTION")
@option("job", "The job that declares it.", required=True)
@option("alloc", "Run it in this allocation.", metavar="ID")
@option("group", "Run it in an allocation of this group.")
@option("task", "The task that declares it.")
@_exec_flags
def action(
    client: ApiClient, name: str, job: str, alloc: str | None, group: str | None, task: str | None,
    exec_options: ExecOptions,
) -> int:  # fmt: skip
    found = find_job(client, job)
    chosen = find(found.client, ALLOCATION, alloc) if alloc else allocation_of(found, group, task)
    owners = [
        each["Name"]
        for each in tasks_of(chosen)
        if any(declared["Name"] == name for declared in each["Actions"] or ())
    ]
    if not owners:
        raise NotFound(f'no task of group "{chosen["TaskGroup"]}" has an action "{name}"')
    task = choose("task with that action", task, owners, "Name one with -task.")
    path = found.path("action")
    return exec_options.run(found.client, path, action=name, allocID=chosen["ID"], task=task)
