"""Parses an ACL policy, in HCL or JSON, into rules. An error names its line."""

import re
from collections.abc import Collection, Iterator

from steppe.auth.capabilities import DENY, RULE_CAPABILITIES, RuleKind
from steppe.auth.permissions import AclRule
from steppe.hcl.config import HclEntry, HclTable, parse_config
from steppe.hcl.errors import HclError, quoted
from steppe.model.cluster import DEFAULT_NAMESPACE
from steppe.model.errors import Invalid

MAX_POLICY_BYTES = 256 * 2**10

_SINGLE: tuple[RuleKind, ...] = ("node", "agent", "operator", "quota", "plugin", "sentinel")
_LABELLED: tuple[RuleKind, ...] = ("namespace", "node_pool", "host_volume")
_TOP_LEVEL = {str(kind): kind for kind in _SINGLE + _LABELLED}
_IN_NAMESPACE = ("variables", "intention", "dns")
_SETTINGS = ("policy", "capabilities")
_NAME = re.compile(r"[\w*.-]{1,128}", re.ASCII)


def parse_policy(text: str, filename: str = "policy") -> tuple[AclRule, ...]:
    """Parse a policy's text. Raises Invalid."""
    if len(text.encode()) > MAX_POLICY_BYTES:
        raise Invalid(f"{filename} is larger than the limit of {MAX_POLICY_BYTES >> 10} KiB")
    rules: list[AclRule] = []
    for entry in _entries(parse_config(text, filename), _TOP_LEVEL):
        kind = _TOP_LEVEL[entry.key]
        if kind in _LABELLED:
            rules += _named_rules(kind, entry)
        elif any(each.kind == kind for each in rules):
            raise HclError(entry.span, f"a policy can have only one {kind} rule")
        else:
            rules += (_rule(kind, (), entry, body) for body in _bodies(entry))
    return tuple(rules)


def _named_rules(kind: RuleKind, entry: HclEntry, *within: str) -> Iterator[AclRule]:
    for label, body in _labelled(kind, entry):
        yield _rule(kind, (*within, label), entry, body)
        for inner in body.entries:
            if inner.key == "variables":
                yield from _variable_rules(inner, label)
            elif inner.key == "intention":
                yield from _named_rules("intention", inner, label)
            elif inner.key == "dns":
                yield from _named_rules("dns", inner, label)


def _variable_rules(entry: HclEntry, namespace: str) -> Iterator[AclRule]:
    paths = [each for body in _bodies(entry) for each in _entries(body, ["path"])]
    if not paths:
        raise HclError(entry.span, 'variables needs a rule: path "NAME" { capabilities = [...] }')
    for path in paths:
        yield from _named_rules("path", path, namespace)


def _labelled(kind: RuleKind, entry: HclEntry) -> Iterator[tuple[str, HclTable]]:
    for outer in _bodies(entry):
        if outer.entries and not any(map(_is_setting, outer.entries)):
            for each in outer.entries:
                yield from ((_label(kind, each), body) for body in _bodies(each))
        elif kind == "namespace":
            yield DEFAULT_NAMESPACE, outer
        else:
            raise HclError(entry.span, f'this rule needs a name: {kind} "NAME" {{ ... }}')


def _is_setting(entry: HclEntry) -> bool:
    """Whether the entry is a setting, and not a label that is spelt the same."""
    values = entry.value if isinstance(entry.value, tuple) else (entry.value,)
    return not any(isinstance(each, HclTable) for each in values)


def _label(kind: RuleKind, entry: HclEntry) -> str:
    if kind == "path":
        if not entry.key or entry.key.startswith("/"):
            raise HclError(entry.span, "a variable's path cannot be empty or begin with a slash")
    elif not _NAME.fullmatch(entry.key):
        allowed = "up to 128 letters, digits, dots, dashes, underscores and *"
        raise HclError(entry.span, f"invalid name {quoted(entry.key)}: use {allowed}")
    return entry.key.lower() if kind == "dns" else entry.key


def _rule(kind: RuleKind, patterns: tuple[str, ...], entry: HclEntry, body: HclTable) -> AclRule:
    allowed = RULE_CAPABILITIES[kind]
    settings = [name for name, has in zip(_SETTINGS, allowed, strict=False) if has]
    granted: list[str] = []
    for each in _entries(body, [*settings, *(_IN_NAMESPACE if kind == "namespace" else ())]):
        if each.key == "policy":
            level = _word(each, each.value, "policy", [*allowed.policies, DENY])
            granted += allowed.policies.get(level, DENY).split()
        elif each.key == "capabilities":
            if not isinstance(each.value, tuple):
                raise HclError(each.span, "capabilities must be a list of strings")
            known = [*allowed.capabilities.split(), DENY]
            granted += (_word(each, value, "capability", known) for value in each.value)
    if not body.entries and kind != "namespace":
        raise HclError(entry.span, f"this {kind} rule is empty: give it {' or '.join(settings)}")
    return AclRule(kind=kind, patterns=patterns, capabilities=allowed.with_implied(granted))


def _word(entry: HclEntry, value: object, noun: str, known: list[str]) -> str:
    if not isinstance(value, str):
        raise HclError(entry.span, f"a {noun} must be a string")
    if value not in known:
        choices = f": use {', '.join(known)}" if len(known) < 8 else ""
        cause = f"unknown {noun} {quoted(value)}{choices}"
        raise HclError(entry.span, cause, misspelt=value, known=known)
    return value


def _entries(body: HclTable, known: Collection[str]) -> Iterator[HclEntry]:
    seen = set()
    for entry in body.entries:
        if entry.key not in known:
            cause = f"unexpected {quoted(entry.key)}: use {', '.join(known)}"
            raise HclError(entry.span, cause, misspelt=entry.key, known=known)
        if entry.key in seen and entry.key in _SETTINGS:
            raise HclError(entry.span, f"{entry.key} is given twice")
        seen.add(entry.key)
        yield entry


def _bodies(entry: HclEntry) -> Iterator[HclTable]:
    """Yield the entry's blocks. JSON may write them as a list of objects."""
    for value in entry.value if isinstance(entry.value, tuple) else (entry.value,):
        if not isinstance(value, HclTable):
            raise HclError(entry.span, f"{quoted(entry.key)} must be a block")
        yield value
