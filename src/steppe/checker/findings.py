"""What a check finds, and the verdict on a file that follows from it."""

from enum import StrEnum
from typing import Literal, NamedTuple, TypeAlias

from steppe.hcl import HclError
from steppe.model.errors import Invalid

Kind: TypeAlias = Literal["job", "configuration", "other"]


class Verdict(StrEnum):
    """From best to worst. A file has the verdict of its worst finding."""

    SKIPPED = "skipped"  # neither a job nor an agent's configuration
    UNCHANGED = "unchanged"
    DIFFERS = "differs"
    INCOMPLETE = "incomplete"  # it needs a value or a file that the check was not given
    UNSUPPORTED = "unsupported"
    INVALID = "invalid"  # for Nomad too


class Finding(NamedTuple):
    verdict: Verdict
    reason: str  # a few words, which are the same wherever the same thing is found
    message: str
    remedy: str
    line: int = 1


class Report(NamedTuple):
    path: str
    kind: Kind
    findings: tuple[Finding, ...] = ()

    @property
    def verdict(self) -> Verdict:
        best = Verdict.SKIPPED if self.kind == "other" else Verdict.UNCHANGED
        return max((each.verdict for each in self.findings), key=list(Verdict).index, default=best)


def cause_of(error: Invalid) -> str:
    """Without the place and the excerpt, but with the suggestion for a misspelt name."""
    if not isinstance(error, HclError):
        return str(error)
    span = error.span.source.within or error.span
    return str(error).removeprefix(f"{span}: ").rsplit("\n", 2)[0]


def line_of(error: Invalid) -> int:
    return (error.span.source.within or error.span).line if isinstance(error, HclError) else 1
