"""`check` and `config validate`, which need no agent."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from steppe.cli.files.sources import read_text
from steppe.cli.flags import argument, command, key_values, option, output_flags, switch
from steppe.cli.http.client import Document
from steppe.cli.show.output import Printer, cell, echo, echo_err, section, table
from steppe.model.errors import Invalid

if TYPE_CHECKING:
    from steppe.checker.findings import FileReport

_MEANINGS = {
    "unchanged": "runs unchanged",
    "differs": "differs",
    "unsupported": "unsupported",
    "incomplete": "incomplete (it needs a value or a file)",
    "invalid": "invalid (for Nomad too)",
    "skipped": "skipped (neither a job nor an agent's configuration)",
}
_COLOURS = {"unchanged": "green", "differs": "yellow", "unsupported": "red", "invalid": "red"}
_FAILING = {"unsupported", "incomplete", "invalid"}
_MAX_REASONS = 10


@command(failure_code=2)
@argument("paths", multiple=True, required=True, metavar="PATH...", type=Path)
@option("var", "Set a variable.", to="variables", multiple=True, metavar="NAME=VALUE")
@option("var-file", "Read variables.", to="variable_files", multiple=True, metavar="FILE")
@switch("strict", "Also fail if something differs.")
@output_flags
def check(
    paths: Sequence[Path],
    variables: Sequence[str],
    variable_files: Sequence[str],
    strict: bool,
    printer: Printer,
) -> int:
    """Say which job files and agent configuration run unchanged, which differ, and which are
    unsupported. PATH is a file, or a directory to search. No agent is needed.

    Exits with 0 if all of it runs, 1 if some does not, and 2 if the check could not be made.
    """
    from steppe.checker.files import check_paths
    from steppe.jobspec.variables import VariableInputs

    files = [(name, read_text(name)) for name in variable_files]
    inputs = VariableInputs(os.environ, files, key_values(variables), strict=False)
    try:
        reports, declared = check_paths(paths, inputs)
    except OSError as error:
        raise Invalid(f'cannot read "{error.filename}": {error.strerror}') from None
    for name in sorted(inputs.flags.keys() - declared):
        echo_err(f'Warning: no job declares the variable "{name}"')
    summary = _summary(reports)
    if not printer.emit({"Files": list(map(_as_document, reports)), "Summary": summary}):
        for report in reports:
            is_meant = Path(report.path) in paths or report.path.endswith(".hcl")
            if report.verdict != "skipped" or printer.verbose or is_meant:
                _show(report)
        _show_summary(summary)
    verdicts = {str(each.verdict) for each in reports}
    if verdicts <= {"skipped"}:
        raise Invalid("there is no job file and no agent configuration among these paths")
    return 1 if verdicts & _FAILING or (strict and "differs" in verdicts) else 0


def _as_document(report: "FileReport") -> Document:
    findings = [
        {field.title(): value for field, value in each._asdict().items()}
        for each in report.findings
    ]
    verdict = str(report.verdict)
    return {"Path": report.path, "Kind": report.kind, "Verdict": verdict, "Findings": findings}


def _summary(reports: Sequence["FileReport"]) -> Document:
    verdicts = Counter(str(each.verdict) for each in reports)
    reasons = Counter(
        reason
        for report in reports
        for reason in dict.fromkeys((str(it.verdict), it.reason) for it in report.findings)
    )
    return {
        "Verdicts": {verdict: verdicts[verdict] for verdict in _MEANINGS},
        "Reasons": [
            {"Verdict": verdict, "Reason": reason, "Files": count}
            for (verdict, reason), count in reasons.most_common()
        ],
    }


def _show(report: "FileReport") -> None:
    path = cell(report.path)
    echo(f"{path}: {_MEANINGS[report.verdict]}", _COLOURS.get(report.verdict))
    for each in report.findings:
        echo(f"  {path}:{each.line}: {each.verdict}: {cell(each.message)}\n    {each.remedy}")


def _show_summary(summary: Document) -> None:
    counts = [(count, _MEANINGS[name]) for name, count in summary["Verdicts"].items() if count]
    section("Summary", table("Files|Verdict", counts))
    rows = [
        (each["Files"], verdict, each["Reason"])
        for verdict in _MEANINGS
        for each in [it for it in summary["Reasons"] if it["Verdict"] == verdict][:_MAX_REASONS]
    ]
    if rows:
        section("Commonest reasons", table("Files|Verdict|Reason", rows))


@command()
@argument("paths", multiple=True, required=True, metavar="PATH...", type=Path)
def validate_configuration(paths: Sequence[Path]) -> None:
    """Read the files and directories together, as one agent's -config, and start nothing."""
    from steppe.agent.config import read_config
    from steppe.agent.settings import Settings

    if unread := read_config(Settings.load(paths, {}, {})).unsupported:
        echo_err(f"These settings are not supported, and have no effect: {', '.join(unread)}")
    echo("Configuration is valid!", "green")
