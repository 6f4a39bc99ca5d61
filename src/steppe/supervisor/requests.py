"""What the agent asks of a keeper. Both run the same code, so this carries no version.

The agent hands a keeper some descriptors. The first is a socket, on which it sends the request.
The keeper answers with one line: empty if the process has started, and otherwise an errno and a
message.
"""

import marshal
import os
import socket
from typing import NamedTuple

DOCUMENT_DESCRIPTOR = 3

# What the launcher is asked for: a keeper with a line for any number of requests, or with one.
FOR_TASKS, FOR_COMMAND = b"t", b"c"

_LENGTH_BYTES = 4
_MOST_DESCRIPTORS = 4


class Program(NamedTuple):
    path: str
    argv: list[str]
    env: dict[str, str]
    directory: str
    user: tuple[int, int, list[int]] | None = None  # UID, GID and further groups
    oom_score_adj: int = 0
    network: str = ""  # the path of a namespace to join
    document: bytes = b""  # for it to read on DOCUMENT_DESCRIPTOR, so that no disk sees it
    pid_file: str = ""  # set for a runtime that starts the real process, names it here and exits
    mark: str = ""  # by which its descendants are known
    open_files: int = 0  # its soft limit, if that is not the keeper's


class LogSettings(NamedTuple):
    directory: str
    task: str
    max_files: int
    max_bytes: int


class Request(NamedTuple):
    """With a launch comes its lifeline. With no program, its task has lost a keeper.

    With no launch, the program is a command. Standard input, output and error come with it, and a
    second line of answer gives its wait status.
    """

    launch: str = ""  # the directory
    program: Program | None = None
    logs: LogSettings | None = None

    def encode(self) -> bytes:
        body = marshal.dumps((self.launch, tuple(self.program or ()), tuple(self.logs or ())))
        return len(body).to_bytes(_LENGTH_BYTES) + body


def receive_descriptors(line: socket.socket) -> tuple[bytes, list[int]]:
    """With the byte that they came with. Both are empty once the agent has hung up."""
    return socket.recv_fds(line, 1, _MOST_DESCRIPTORS)[:2]


def receive(agent: int) -> Request:
    """Raises EOFError."""
    length = int.from_bytes(_read_exactly(agent, _LENGTH_BYTES))
    launch, program, logs = marshal.loads(_read_exactly(agent, length))
    return Request(
        launch, Program(*program) if program else None, LogSettings(*logs) if logs else None
    )


def _read_exactly(descriptor: int, count: int) -> bytes:
    data = b""
    while len(data) < count:
        if not (more := os.read(descriptor, count - len(data))):
            raise EOFError
        data += more
    return data
