"""Follows a page of the manual as its reader would, on machines that are network namespaces.

Every `sh` block is run by bash, and must succeed. A line such as `# On two:` or
`# On one and two:` chooses the machines for the rest of its block, which is otherwise for `one`.
`TOKEN` stands for the join token that was last printed. A comment before a block steers it:

    <!-- not run: REASON -->
    <!-- test: exits with 1 -->
    <!-- test: repeats until it succeeds -->    the page tells its reader to wait
    <!-- test: runs until Ctrl-C -->            it stays running, once it has said so
    <!-- test: Ctrl-C -->                       that command is interrupted first
    <!-- test: the server is lost -->           `one` is first replaced by an empty machine
    <!-- test: output -->                       a `text` block that the last command has printed
"""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from tests.acceptance.harness import wait_for
from tests.acceptance.hosts import Network
from tests.manual.pages import ROOT, blocks

NAMES = "one", "two", "three", "four"

# What the pages write to is private to the machine, and ends with it.
_BOOT = """
mkdir -p /run/systemd/system /run/home
for each in /etc /usr/local/bin; do
  mkdir -p /run/upper$each /run/work$each
  mount -t overlay -o lowerdir=$each,upperdir=/run/upper$each,workdir=/run/work$each overlay $each
done
[ ! -d /etc/steppe.d ] || mount -t tmpfs tmpfs /etc/steppe.d
mount -t tmpfs tmpfs /var/lib
touch /run/exports /run/steppe.log
"""


class Reader:
    def __init__(self, lab):
        self.checkout = _checkout(lab.root)
        network = Network(lab)
        network.prefix = "10.0.0"
        self._hosts = {name: network.host() for name in NAMES}
        self._stack, self._token, self._output, self._running = lab.stack, "TOKEN", "", None
        self._stack.callback(self._print_logs)
        for name in NAMES:
            self._boot(name)

    def follow(self, page):
        for block in blocks(ROOT / "docs" / page):
            if block.comment == "test: output":
                assert block.text.strip() in self._output, f"{block.place}: {self._output}"
            elif block.language == "sh" and not block.comment.startswith("not run: "):
                print(f"--- {block.place}")
                self._follow(block.comment.removeprefix("test: "), block.text)

    def _follow(self, comment, text):
        match comment:
            case "":
                self.type(text)
            case "exits with 1":
                self.type(text, code=1)
            case "repeats until it succeeds":
                wait_for(lambda: self._run("one", text) == 0, f"success of {text}", 60, 0.5)
            case "runs until Ctrl-C":
                self._running = self.start("one", text, "Ctrl-C stops Steppe")
            case "Ctrl-C":
                self._interrupt()
                self.type(text)
            case "the server is lost":
                self._hosts["one"].machine.power_off()
                self._hosts["one"].machine.boot()
                self._boot("one")
                self.type(text)
            case _:
                raise AssertionError(f"unknown comment: {comment}")

    def type(self, text, code=0):
        first, *rest = re.split(r"^# On (.*):\n", text, flags=re.MULTILINE)
        for names, commands in zip(["one", *rest[::2]], [first, *rest[1::2]], strict=True):
            for name in names.split(" and ") if commands else ():
                assert self._run(name, commands) == code, f"on {name}: {commands}{self._output}"

    def start(self, name, command, sign_of_life):
        """Leave a command running, once its output has that text."""
        log = self.checkout.parent / f"{name}.log"
        with log.open("w") as output:
            process = self._shell(name, f"exec {command}", stdout=output, start_new_session=True)
        self._stack.callback(process.wait)
        self._stack.callback(self._hosts[name].machine.power_off)
        wait_for(lambda: sign_of_life in log.read_text() or process.poll() is not None, command, 90)
        print(log.read_text())
        assert process.poll() is None and "Error" not in log.read_text()
        return process

    def _interrupt(self):
        nsenter = self._running.pid
        os.kill(int(Path(f"/proc/{nsenter}/task/{nsenter}/children").read_text()), signal.SIGINT)
        assert self._running.wait(60) == 0

    def _run(self, name, commands):
        commands = re.sub(r"(?<= )TOKEN\b", self._token, commands)
        process = self._shell(name, f"{commands}\nexport -p >/run/exports", stdout=subprocess.PIPE)
        self._output = process.communicate()[0]
        self._token = [self._token, *re.findall(r"\bsteppe1\w+", self._output)][-1]
        print(f"{name}$ {commands}{self._output}")
        return process.returncode

    def _shell(self, name, commands, **options):
        host = self._hosts[name]
        script = f"cd {self.checkout}; . /run/exports; {commands}"
        return subprocess.Popen(
            host.via + host.machine.command("bash", "-e", "-o", "pipefail", "-c", script),
            env={"PATH": f"{Path(__file__).parent}:{os.environ['PATH']}", "HOME": "/run/home"},
            stdin=subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            text=True,
            **options,
        )

    def _boot(self, name):
        subprocess.run(self._hosts[name].machine.command("sh", "-ec", _BOOT), check=True)

    def _print_logs(self):
        for name, host in self._hosts.items():
            with contextlib.suppress(OSError):
                print(f"--- {name}\n{host.machine.path('/run/steppe.log').read_text()[-3000:]}")


def _checkout(root):
    """One in which `scripts/setup` has been run already."""
    checkout = root / "checkout"
    for name in "examples", "scripts":
        shutil.copytree(ROOT / name, checkout / name)
    (checkout / "scripts/setup").write_text("#!/bin/sh\n")
    (checkout / ".venv").symlink_to(sys.prefix)
    return checkout
