"""The request and outcome of a render, and its limits.

A render does no I/O. It lists the lookups that it needs (*questions*), and uses the answers known
so far. The caller fetches the rest and renders again, as it does whenever an answer changes.

These classes are pickled to the worker, also by the previous release: do not rename or move them.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

MAX_BYTES = 8 << 20  # of a template, of a file that it reads, and of its output
MAX_ITERATIONS = 1_000_000
MAX_DEPTH = 1000
MAX_QUESTIONS = 2000
MAX_CPU_SECONDS = 5
MAX_MEMORY = 512 << 20

Question: TypeAlias = Hashable  # such as `ReadFile`, `ConsulQuery` or `VaultQuery`
Answers: TypeAlias = Mapping[Question, object]


@dataclass(frozen=True)
class ReadFile:
    """The question for a file. The answer is its bytes, or a string that says why not."""

    path: str


@dataclass(frozen=True, kw_only=True)
class Request:
    source: str
    delimiters: tuple[str, str] = ("{{", "}}")
    error_on_missing_key: bool = False
    denied: tuple[str, ...] = ()  # patterns of functions' names
    namespace: str = "default"
    region: str = "global"
    restarts_task: bool = False  # when the output changes
    env: Mapping[str, str] = field(default_factory=dict)
    answers: Answers = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """The result of a render: output, an error, or lookups to wait for."""

    output: bytes | None = None
    error: str = ""
    unanswered: tuple[str, ...] = ()  # the names of lookups that have no answer yet
    absent: tuple[str, ...] = ()  # the names of required things that do not exist
    questions: tuple[Question, ...] = ()
    # Digests of the data and the environment that it read. They distinguish a real change from
    # output that differs only by a timestamp or a salt.
    data: str = "none"
    env: str = "none"
    cpu_seconds: float = field(default=0, compare=False)  # that the worker took
