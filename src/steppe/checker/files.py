"""Walks the given paths, classifies each file as a job or a configuration, and checks it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from steppe.agent.settings import CONFIG_SUFFIXES
from steppe.checker.configuration import check_configuration
from steppe.checker.declarations import declared_variables
from steppe.checker.findings import CheckVerdict, FileKind, FileReport, Finding, cause_of, line_of
from steppe.checker.jobs import check_job
from steppe.hcl.config import HclEntry, HclTable, parse_config
from steppe.hcl.limits import MAX_SOURCE_SIZE
from steppe.jobspec.json_blocks import is_json
from steppe.jobspec.variables import VariableInputs
from steppe.model.errors import Invalid

_SUFFIXES = (".hcl", ".nomad", ".job", ".json")
_JOB = re.compile(r'(?m)^[ \t]*job[ \t]*(?:"[^\n]*"|[\w-]+)?\s*\{')
_JSON_JOB = re.compile(r'(?im)^[ \t]*\{\s*"job"\s*:\s*[\[{]|"TaskGroups"\s*:')
_OPENS_AS_HCL = re.compile(r"(?s)(?:\s|(?:#|//)[^\n]*|/\*.*?\*/)*+(?:job|variables?|locals)\b")
_CONFIGURATION = re.compile(r'(?m)^[ \t]*"?(?:(?:server|client)"?[\s:=]*\{|data_dir"?\s*[:=])')
# Of an agent's top-level settings, those that a policy or a file of variables would not have.
_AGENT_BLOCKS = {
    "acl", "addresses", "advertise", "audit", "autopilot", "client", "consul", "dns", "keyring",
    "limits", "mesh", "plugin", "ports", "reporting", "rpc", "server", "telemetry", "tls", "ui",
    "vault",
}  # fmt: skip
_AGENT_VALUES = {
    "bind_addr", "data_dir", "disable_update_check", "enable_debug", "enable_syslog",
    "leave_on_interrupt", "leave_on_terminate", "log_file", "log_json", "plugin_dir",
}  # fmt: skip
# Consul's and Vault's configuration looks much like Nomad's.
_FOREIGN = {"client_addr", "connect", "listener", "node_name", "retry_join", "storage", "ui_config"}


class CheckSummary(NamedTuple):
    reports: list[FileReport]
    declared: set[str]  # the variables of all the jobs


def check_paths(paths: Sequence[Path], inputs: VariableInputs) -> CheckSummary:
    """Check every file under the paths. Raises OSError for a path that cannot be read."""
    reports: dict[Path, FileReport] = {}
    declared: set[str] = set()
    for path in dict.fromkeys(each for given in paths for each in _files(given)):
        matters = path in paths or path.suffix in _SUFFIXES  # judged by its name alone
        try:
            text = _read(path)
        except Invalid as error:
            reports[path] = _unreadable(path, error) if matters else FileReport(str(path), "other")
            continue
        except PermissionError:
            if matters:
                raise
            reports[path] = FileReport(str(path), "other")  # such as a private key
            continue
        kind, findings = _kind_of(text, path), []
        if kind == "job":
            findings = check_job(text, path, inputs)
            declared |= declared_variables(text, path) if inputs.flags else set()
        elif kind == "configuration":
            findings = _check_syntax(text, path)
        reports[path] = FileReport(str(path), kind, tuple(findings))
    parsable = [p for p, it in reports.items() if it.kind == "configuration" and not it.findings]
    for files in _group_by_agent(parsable, paths):
        for name, finding in check_configuration(files):
            report = reports[Path(name)]
            reports[Path(name)] = report._replace(findings=(*report.findings, finding))
    return CheckSummary(list(map(_sorted_by_line, reports.values())), declared)


def _files(path: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the files under a path. Follows symlinks, except those that would loop."""
    if not path.is_dir():
        yield path
        return
    real = path.resolve()
    if any(each.is_relative_to(real) for each in above):
        return
    for each in sorted(path.iterdir()):
        is_broken_link = each.suffix in _SUFFIXES and not each.exists()
        if not each.name.startswith(".") and (each.is_file() or each.is_dir() or is_broken_link):
            yield from _files(each, (*above, real))


def _read(path: Path) -> str:
    with path.open("rb") as file:
        content = file.read(MAX_SOURCE_SIZE + 1)
    if len(content) > MAX_SOURCE_SIZE:
        raise Invalid(f"the file is larger than the limit of {MAX_SOURCE_SIZE >> 20} MiB")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Invalid(f"line {line} is not UTF-8 text") from None


def _unreadable(path: Path, error: Invalid) -> FileReport:
    remedy = "Save it as UTF-8, within the limit."
    finding = Finding(CheckVerdict.INVALID, "unreadable file", str(error), remedy)
    return FileReport(str(path), "other", (finding,))


def _kind_of(text: str, path: Path) -> FileKind:
    """Classify a file by its content, even a broken one. A page that quotes a job is not a job."""
    text, is_named_so = text.replace("\r", "\n"), path.suffix in _SUFFIXES
    if _JSON_JOB.search(text) and (is_named_so or is_json(text)):
        return "job"
    if _JOB.search(text) and (is_named_so or _OPENS_AS_HCL.match(text)):
        return "job"
    try:
        entries = parse_config(text, str(path)).entries
    except Invalid:
        if path.suffix in (".nomad", ".job"):
            return "job"
        return "configuration" if is_named_so and _CONFIGURATION.search(text) else "other"
    if any(each.key.lower() == "job" and _is_block(each) for each in entries):
        return "job"
    is_foreign = any(it.key in _FOREIGN or _is_flag_of_consul(it) for it in entries)
    return "configuration" if any(map(_is_of_agent, entries)) and not is_foreign else "other"


def _is_block(entry: HclEntry) -> bool:
    first = entry.value[0] if isinstance(entry.value, tuple) and entry.value else entry.value
    return isinstance(first, HclTable)


def _is_flag_of_consul(entry: HclEntry) -> bool:
    return entry.key == "server" and isinstance(entry.value, bool)


def _is_of_agent(entry: HclEntry) -> bool:
    if isinstance(entry.value, HclTable) and any(it.key == "policy" for it in entry.value.entries):
        return False  # a policy's `plugin` rule
    return entry.key in (_AGENT_BLOCKS if _is_block(entry) else _AGENT_VALUES)


def _check_syntax(text: str, path: Path) -> list[Finding]:
    try:
        parse_config(text, str(path))
    except Invalid as error:
        return [
            Finding(CheckVerdict.INVALID, "syntax", cause_of(error), "Correct it.", line_of(error))
        ]
    return []


def _group_by_agent(files: Iterable[Path], named: Sequence[Path]) -> Iterator[list[Path]]:
    """Group files by directory, as `-config` would, unless several of them set `data_dir`."""
    directories: dict[Path, list[Path]] = {}
    for path in files:
        if path in named or path.suffix in CONFIG_SUFFIXES:
            directories.setdefault(path.parent, []).append(path)
        else:  # such as a backup, which `-config` ignores
            yield [path]
    for together in directories.values():
        roots = [parse_config(_read(each), str(each)) for each in together]
        if sum(any(it.key == "data_dir" for it in root.entries) for root in roots) > 1:
            yield from ([each] for each in together)
        else:
            yield together


def _sorted_by_line(report: FileReport) -> FileReport:
    findings = sorted(dict.fromkeys(report.findings), key=lambda each: each.line)
    return report._replace(findings=tuple(findings))
