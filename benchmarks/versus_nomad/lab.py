"""The agents of one scenario, and the job that they are given."""

import os
import shutil
import tempfile
from pathlib import Path

from tests.acceptance.harness import Agent, wait_for

TIMEOUT = 180
SLOTS_PER_NODE = 200
PAYLOAD = ("sleep", "86400")  # what every task ends up as


class Lab:
    """The agents of one scenario on one side."""

    def __init__(self, program):
        self.program, self._agents = program, []
        self.root = Path(tempfile.mkdtemp(prefix="bench"))
        self.root.chmod(0o755)
        self.markers = self.root / "markers"
        self.markers.mkdir()

    def agent(self, name="n1", wait=True, **options):
        self._agents.append(agent := Agent(self.root, name, program=self.program, **options))
        return agent.start(wait)

    def job(self, name, count=1, **fields):
        """A job whose tasks record when they start, log their allocation's ID and then sleep."""
        script = (
            f"echo $EPOCHREALTIME >> {self.markers}/{name}.$NOMAD_ALLOC_ID; "
            f"echo $NOMAD_ALLOC_ID; exec {' '.join(PAYLOAD)}"
        )
        task = {
            "Name": "main",
            "Driver": "raw_exec",
            "Config": {"command": "/bin/bash", "args": ["-c", script]},
            "Env": {"LC_ALL": "C"},
            "Resources": {"CPU": 100000 // SLOTS_PER_NODE, "MemoryMB": 256},
            "LogConfig": {"MaxFiles": 2, "MaxFileSizeMB": 1},
        }
        group = {"Name": "main", "Count": count, "EphemeralDisk": {"SizeMB": 10}, "Tasks": [task]}
        return {"Job": {"ID": name, "Name": name, "TaskGroups": [group], **fields}}

    def starts(self, job, count):
        """Wait for `count` tasks of a job and return {allocation ID: when it started}."""

        def recorded():
            stamps = {p.suffix[1:]: p.read_text().split() for p in self.markers.glob(f"{job}.*")}
            return len(stamps) >= count and all(stamps.values()) and stamps

        stamps = wait_for(recorded, f"{count} markers of {job}", TIMEOUT, 0.01)
        assert sum(map(len, stamps.values())) == count, f"tasks of {job} started more than once"
        return {alloc: float(stamp) for alloc, (stamp,) in stamps.items()}

    def close(self):
        for agent in reversed(self._agents):
            agent.power_off()
        shutil.rmtree(self.root, ignore_errors=True)
        os.sync()  # or the next side's first commits pay for this side's writes
