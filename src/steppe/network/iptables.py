"""An allocation's iptables rules, known by the comment that the reference plugins give them."""

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from steppe.model.errors import Unavailable
from steppe.network.programs import NetworkLock, error_output, is_installed


class IptablesRule(NamedTuple):
    program: str
    table: str
    words: tuple[str, ...]  # the chain, and then what follows it in a command


def allow_inbound(lock: NetworkLock, container_id: str, address: str) -> None:
    """Allow inbound traffic. The firewall plugin allows only replies, and Docker drops the rest."""
    comment = "-m", "comment", "--comment", _mark(container_id)
    _run(lock, "iptables", "-w", "-A", "CNI-FORWARD", "-d", address, *comment, "-j", "ACCEPT")


def rules_of(lock: NetworkLock, container_id: str, *, ipv6: bool) -> tuple[IptablesRule, ...]:
    programs = filter(is_installed, ("iptables", "ip6tables") if ipv6 else ("iptables",))
    return tuple(rule for each in programs for rule in _marked(lock, each, container_id))


def delete_rules(lock: NetworkLock, container_id: str, *, ipv6: bool) -> None:
    """Delete the allocation's rules. Plugins leave masquerading rules if the interface is gone."""
    rules = rules_of(lock, container_id, ipv6=ipv6)
    for program, table, words in rules:
        _run(lock, program, "-w", "-t", table, "-D", *words)
    for program, table, target in {(each.program, each.table, each.words[-1]) for each in rules}:
        if target.startswith("CNI-"):  # a chain of this allocation's alone
            _run(lock, program, "-w", "-t", table, "-F", target)
            _run(lock, program, "-w", "-t", table, "-X", target)


def _marked(lock: NetworkLock, program: str, container_id: str) -> Iterator[IptablesRule]:
    table, mark = "", _mark(container_id).replace('"', r"\"")
    for line in _run(lock, f"{program}-save").splitlines():
        if line.startswith("*"):
            table = line[1:]
        elif mark in line:
            yield IptablesRule(program, table, tuple(shlex.split(line)[1:]))


def _mark(container_id: str) -> str:
    return f'id: "{container_id}"'


def _run(lock: NetworkLock, *argv: str) -> str:
    done = lock.run(argv)
    if done.returncode != 0:
        raise Unavailable(f"{shlex.join(argv)} failed: {error_output(done)}")
    return done.stdout.decode(errors="replace")
