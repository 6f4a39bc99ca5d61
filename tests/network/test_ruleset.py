"""Comparing an allocation's recorded rules with the machine's."""

from subprocess import CompletedProcess
from types import SimpleNamespace

from steppe.network import iptables

MARKED = r'-A VENDOR -s 192.0.2.2/32 -m comment --comment "name: \"n\" id: \"a1\"" -j ACCEPT'


def machine(*rules):
    saved = "\n".join(["*filter", *rules, "COMMIT"]).encode()
    return SimpleNamespace(run=lambda argv: CompletedProcess(argv, 0, saved, b""))


def test_a_marked_rule_outside_the_reference_plugins_chains_is_found(monkeypatch):
    monkeypatch.setattr(iptables, "is_installed", lambda _: True)
    recorded = iptables.rules_of(machine(MARKED), "a1", ipv6=False)
    assert len(recorded) == 1
    assert iptables.Ruleset(machine(MARKED)).applies(recorded)
    assert iptables.Ruleset(machine()).missing(recorded) == list(recorded)
