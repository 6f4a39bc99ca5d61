"""The results of a check: findings, and the report and verdict for a file."""

from enum import StrEnum
from typing import Literal, NamedTuple, TypeAlias

from steppe.hcl import HclError
from steppe.model.errors import Invalid

FileKind: TypeAlias = Literal["job", "configuration", "other"]


class CheckVerdict(StrEnum):
    """From best to worst. A file has the verdict of its worst finding."""

    SKIPPED = "skipped"  # neither a job nor an agent's configuration
    UNCHANGED = "unchanged"
    DIFFERS = "differs"
    INCOMPLETE = "incomplete"  # it needs a value or a file that the check was not given
    UNSUPPORTED = "unsupported"
    INVALID = "invalid"  # Nomad would reject it too


class Finding(NamedTuple):
    """One problem or difference, at a line of a file."""

    verdict: CheckVerdict
    reason: str  # a short, fixed label, by which the summary counts findings
    message: str
    remedy: str
    line: int = 1


class FileReport(NamedTuple):
    path: str
    kind: FileKind
    findings: tuple[Finding, ...] = ()

    @property
    def verdict(self) -> CheckVerdict:
        best = CheckVerdict.SKIPPED if self.kind == "other" else CheckVerdict.UNCHANGED
        return max(
            (each.verdict for each in self.findings), key=list(CheckVerdict).index, default=best
        )


def cause_of(error: Invalid) -> str:
    """An error's message without its position and excerpt. Keeps any "Did you mean"."""
    if not isinstance(error, HclError):
        return str(error)
    span = error.span.source.within or error.span
    return str(error).removeprefix(f"{span}: ").rsplit("\n", 2)[0]


def line_of(error: Invalid) -> int:
    return (error.span.source.within or error.span).line if isinstance(error, HclError) else 1
