"""The network modes that a node offers, and the problems that it reports for the others."""

import json
import os

import pytest

from steppe.network import programs
from steppe.network.fingerprint import fingerprint_networks
from steppe.network.settings import NetworkSettings
from steppe.network.versions import plugin_versions

LIST = json.dumps({"name": "own", "cniVersion": "1.0.0", "plugins": [{"type": "bridge"}]})


def install(file, script=""):
    file.parent.mkdir(exist_ok=True)
    file.write_text(f"#!/bin/sh\n{script}\n")
    file.chmod(0o755)


@pytest.fixture
def settings(tmp_path, monkeypatch):
    """Of a machine that has all it needs."""
    for name in ("bridge", "firewall", "host-local", "portmap", "iptables"):
        install(tmp_path / "bin" / name)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setattr(programs, "system_path", lambda: f"{tmp_path}/bin")
    return NetworkSettings(cni_path=f"{tmp_path}/none:{tmp_path}/bin", cni_config_dir=str(tmp_path))


@pytest.mark.parametrize(
    ("removed", "cause"),
    [
        (["portmap"], 'the CNI plugin "portmap" is not installed in cni_path'),
        (["bridge", "host-local"], 'the CNI plugins "bridge", "host-local" are not'),
        (["iptables"], "iptables is not installed"),
    ],
)
def test_the_bridge_is_withheld_for_a_named_reason(tmp_path, settings, removed, cause):
    assert fingerprint_networks(settings) == (["bridge"], {"nomad.bridge.hairpin_mode": "false"})
    for name in removed:
        (tmp_path / "bin" / name).unlink()
    modes, attributes = fingerprint_networks(settings)
    assert not modes and cause in attributes["network.bridge.problem"]


def test_without_root_no_mode_is_offered(tmp_path, settings, monkeypatch):
    (tmp_path / "a.conflist").write_text(LIST)
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    modes, attributes = fingerprint_networks(settings)
    assert not modes
    assert all("root" in attributes[f"network.{each}.problem"] for each in ("bridge", "cni.own"))


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("a.conflist", LIST),
        ("a.json", "\ufeff" + LIST.replace(", ", ",\r\n\t")),
        ("a.conf", '{"name": "own", "type": "bridge"}'),
    ],
)
def test_a_configuration_is_offered_under_its_name(tmp_path, settings, file, text):
    (tmp_path / file).write_text(text)
    (tmp_path / "b.conflist.bak").write_text(LIST.replace("own", "old"))
    assert fingerprint_networks(settings).modes == ["bridge", "cni/own"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"name": "own",', "truncated"),
        (b"[]", "Expected `object`"),
        (b'{"name": "\xe9"}', "UTF-8"),
        (b'{"type": "bridge"}', "missing required field `name`"),
        (b'{"name": "own", "plugins": []}', "lists no plugins"),
        (b'{"name": "own", "type": "../sh"}', "'../sh' is not valid"),
    ],
)
def test_a_broken_file_is_named_and_spoils_no_other(tmp_path, settings, content, cause):
    (tmp_path / "a.conf").write_bytes(content)
    (tmp_path / "b.conflist").write_text(LIST)
    modes, attributes = fingerprint_networks(settings)
    assert modes == ["bridge", "cni/own"]
    assert "a.conf" in attributes["network.cni.a.problem"]
    assert cause in attributes["network.cni.a.problem"]


def test_a_plugin_is_asked_for_its_version_once(tmp_path):
    protocol = "echo CNI protocol versions supported: 0.4.0, 1.0.0 >&2"
    noted = f"echo >> {tmp_path}/asked"
    install(tmp_path / "a/ptp", f"{noted}; echo CNI ptp plugin v1.6.2 >&2; {protocol}")
    install(tmp_path / "b/ptp", "echo CNI ptp plugin v0.9.1 >&2")
    install(tmp_path / "b/vlan", f"echo CNI vlan plugin version unknown >&2; {protocol}")
    (tmp_path / "a/LICENSE").touch()
    for _ in range(2):
        found = plugin_versions(f"{tmp_path}/a:{tmp_path}/b", tmp_path / "memory")
        assert found == {"ptp": "v1.6.2", "vlan": "unknown"}
    assert (tmp_path / "asked").read_text() == "\n"
