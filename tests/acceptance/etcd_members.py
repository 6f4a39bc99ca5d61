"""Real etcd members, to start, kill and freeze."""

import base64
import contextlib
import json
import os
import signal
import subprocess
import urllib.request

from steppe.state.etcd.settings import EtcdSettings
from tests.acceptance.harness import free_port, need, wait_for


class EtcdMember:
    def __init__(self, directory, name, host, prefix, tls):
        self.name, self.directory, self.prefix, self.tls = name, directory, list(prefix), tls
        self.url = f"{'https' if tls else 'http'}://{host}:{free_port()}"
        self.peer_url = f"http://{host}:{free_port()}"
        self.flags, self.process = [], None

    def start(self):
        command = [
            *(*self.prefix, "etcd", "--name", self.name, "--data-dir", self.directory / self.name),
            *("--listen-client-urls", self.url, "--advertise-client-urls", self.url),
            *("--listen-peer-urls", self.peer_url, "--initial-advertise-peer-urls", self.peer_url),
            *("--heartbeat-interval", "50", "--election-timeout", "500", *self.flags),
        ]
        with (self.directory / f"{self.name}.log").open("ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def call(self, path, request=None, timeout=5):
        """A request to its JSON gateway. Bytes go as Base64."""
        body = json.dumps(request or {}, default=lambda raw: base64.b64encode(raw).decode())
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self.tls)
        )
        with opener.open(f"{self.url}/v3/{path}", body.encode(), timeout) as response:
            return json.load(response)

    def is_leader(self):
        try:
            status = self.call("maintenance/status", timeout=0.5)
        except OSError:
            return False
        return status.get("leader") == status["header"]["member_id"]

    def is_ready(self):
        try:
            return bool(self.call("kv/range", {"key": b"ready"}, timeout=0.5))
        except OSError:
            return False


class Etcd:
    def __init__(self, directory, members):
        self.members, self.endpoints = members, tuple(each.url for each in members)
        self.key, self.key_file = os.urandom(32), directory / "cluster.key"
        self.key_file.write_bytes(base64.b64encode(self.key) + b"\n")

    def leader(self):
        return wait_for(
            lambda: next(filter(EtcdMember.is_leader, self.members), None), "etcd has a leader"
        )

    def wait_until_ready(self):
        wait_for(lambda: all(map(EtcdMember.is_ready, self.members)), "etcd answers")

    def settings(self, **changes):
        """Unless a test shortens the lease, no stall ends a term."""
        usual = {"endpoints": self.endpoints, "key_file": str(self.key_file), "lease_ttl": "5m"}
        return EtcdSettings(**usual | changes)

    def block(self, **changes):
        """To go inside `server { }`."""
        values = {"endpoints": self.endpoints, "key_file": str(self.key_file), **changes}
        lines = "".join(f"  {name} = {json.dumps(value)}\n" for name, value in values.items())
        return f"etcd {{\n{lines}}}\n"

    def contents(self, prefix="/"):
        """Values by key."""
        span = {"key": prefix.encode(), "range_end": prefix.encode() + b"\xff"}
        found = self.leader().call("kv/range", span).get("kvs", [])
        decode = base64.b64decode
        return {decode(each["key"]).decode(): decode(each.get("value", "")) for each in found}


@contextlib.contextmanager
def running_etcd(directory, count=1, flags=(), hosts=None, wrap=None, tls=None):
    """`wrap(i)` is a command that execs member i somewhere else. `tls` is a client's context."""
    need("etcd")
    hosts = hosts or ["127.0.0.1"] * count
    members = [
        EtcdMember(directory, f"etcd{i}", host, wrap(i) if wrap else (), tls)
        for i, host in enumerate(hosts)
    ]
    peers = ",".join(f"{each.name}={each.peer_url}" for each in members)
    with contextlib.ExitStack() as stack:
        for member in members:
            member.flags = ["--initial-cluster", peers, *map(str, flags)]
            stack.callback(member.kill)
            member.start()
        etcd = Etcd(directory, members)
        etcd.wait_until_ready()
        yield etcd
