"""Decides whether a set of ACL rules allows an operation."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from msgspec.structs import replace

from steppe.auth.capabilities import DENY, ClusterRule, RuleKind
from steppe.model.record import Record

_CACHE_SIZE = 256
_LONGEST_CACHED = 256  # characters of the names, which come from a request


class AclRule(Record, frozen=True, kw_only=True):
    """One rule of a policy: the capabilities that it grants on the names that match.

    A rule within a namespace has two patterns: the namespace's, and its own.
    """

    kind: RuleKind
    patterns: tuple[str, ...] = ()
    capabilities: frozenset[str] = frozenset()


class Permissions:
    """The merged rules of a caller's policies, with a method for each kind of check.

    Only the rules that match a name most specifically apply. Their capabilities add up, unless one
    of them is deny.
    """

    def __init__(self, rules: Iterable[AclRule] = (), *, management: bool = False) -> None:
        self.rules, self.management = tuple(rules), management
        self._of_kind: dict[RuleKind, list[AclRule]] = defaultdict(list)
        for rule in self.rules:
            self._of_kind[rule.kind].append(rule)
        self._cached_closest = lru_cache(_CACHE_SIZE)(self._find_closest)

    def cluster(self, rule: ClusterRule, capability: str) -> bool:
        return self._allows(rule, capability)

    def namespace(self, name: str, capability: str) -> bool:
        return self._allows("namespace", capability, name)

    def node_pool(self, name: str, capability: str) -> bool:
        return self._allows("node_pool", capability, name)

    def host_volume(self, name: str, capability: str) -> bool:
        return self._allows("host_volume", capability, name)

    def variable(self, namespace: str, path: str, capability: str) -> bool:
        return self._allows_within("path", capability, namespace, path)

    def intention(self, namespace: str, destination: str, capability: str) -> bool:
        """If no intention rule matches the service, `read-job` grants reading its intentions."""
        if capability == "read" and not self._closest("intention", namespace, destination):
            return self.namespace(namespace, "read-job")
        return self._allows_within("intention", capability, namespace, destination)

    def dns(self, namespace: str, service: str) -> bool:
        return self._allows_within("dns", "read", namespace, service)

    def some_variable(self, namespace: str, capability: str) -> bool:
        """Whether any rule grants the capability on some path in the namespace."""
        return self.management or (
            not self.denies("namespace", namespace)
            and any(
                capability in rule.capabilities and matches(rule.patterns[0], namespace)
                for rule in self._of_kind["path"]
            )
        )

    def see_namespace(self, name: str) -> bool:
        if self.denies("namespace", name):
            return False
        # A `dns` rule does not count: it is usually anonymous, and for every namespace.
        granting = (r for r in self.rules if r.kind != "dns" and r.capabilities - {DENY})
        return (
            self.management
            or bool(self._closest("namespace", name))
            or any(len(each.patterns) == 2 and matches(each.patterns[0], name) for each in granting)
        )

    def denies(self, kind: RuleKind, *names: str) -> bool:
        """Whether a rule explicitly denies it. A missing rule does not count."""
        return DENY in self._closest(kind, *names)

    def with_exact_rules(self, exact: Iterable[AclRule]) -> "Permissions":
        """Add rules for exact names. Each inherits the capabilities of the globs that it hides."""
        added = (
            replace(each, capabilities=each.capabilities | self._closest(each.kind, *each.patterns))
            for each in exact
        )
        return Permissions((*self.rules, *added), management=self.management)

    def _allows(self, kind: RuleKind, capability: str, *names: str) -> bool:
        if self.management:
            return True
        granted = self._closest(kind, *names)
        return capability in granted and DENY not in granted

    def _allows_within(self, kind: RuleKind, capability: str, namespace: str, name: str) -> bool:
        allowed = self._allows(kind, capability, namespace, name)
        return allowed and not self.denies("namespace", namespace)

    def _closest(self, kind: RuleKind, *names: str) -> frozenset[str]:
        is_short = sum(map(len, names)) <= _LONGEST_CACHED
        return (self._cached_closest if is_short else self._find_closest)(kind, *names)

    def _find_closest(self, kind: RuleKind, *names: str) -> frozenset[str]:
        matching = [each for each in self._of_kind[kind] if all(map(matches, each.patterns, names))]
        best = max(map(_specificity, matching), default=None)
        return frozenset().union(*(r.capabilities for r in matching if _specificity(r) == best))


EVERYTHING = Permissions(management=True)
NOTHING = Permissions()


def matches(pattern: str, name: str) -> bool:
    """Match a glob in which `*` stands for any text, and nothing else is special."""
    if "*" not in pattern:
        return pattern == name
    first, *middle, last = pattern.split("*")
    position, end = len(first), len(name) - len(last)
    if position > end or not (name.startswith(first) and name.endswith(last)):
        return False
    for part in middle:
        if (position := name.find(part, position, end)) < 0:
            return False
        position += len(part)
    return True


def _specificity(rule: AclRule) -> tuple[bool, int]:
    """Ranks rules: an exact name first, then the glob with the most literal characters."""
    text = "".join(rule.patterns)
    return "*" not in text, len(text) - text.count("*")
