"""Start the tasks, let them idle, kill the agent under them, and stop them."""

import contextlib
import time
from pathlib import Path

import psutil

_PATIENCE_SECONDS = 300
_HEALTHY_AFTER_SECONDS = 10  # the default `min_healthy_time`: until then the node is not idle


class Failed(Exception):
    pass


class Trial:
    def __init__(self, agent, markers, count):
        self._agent, self._markers, self._count = agent, markers, count
        self._slowest_answer = 0

    def run(self, idle_seconds):
        """Yields each figure's name, value and unit."""
        self._agent.start()
        _wait_for("a ready node", self._is_ready)
        yield "all_running", _timed(self._start), "s"
        yield "slowest_read_meanwhile", self._slowest_answer * 1000, "ms"
        tasks = self._tasks("fleet", self._count)
        self._check_logs_and_sockets(tasks)
        time.sleep(_HEALTHY_AFTER_SECONDS + 2)
        yield from _idle_figures(self._agent.processes(tasks.values()), idle_seconds)
        yield "recovery", _timed(lambda: self._restart(max(tasks))), "s"
        _require(self._tasks("fleet", self._count) == tasks, "the restart cost a task")
        _require(self._summary()["Running"] == self._count, "not all are reported as running")
        yield "all_stopped", _timed(self._stop), "s"
        _require(not any(task.is_running() for task in tasks.values()), "a task outlived its job")

    def _start(self):
        self._submit("fleet", self._count)
        _wait_for("all tasks running", lambda: self._summary()["Running"] == self._count)

    def _restart(self, alloc_id):
        """Until it serves a log and has started a new job."""
        self._agent.kill()
        self._agent.start()
        _wait_for("a ready node", self._is_ready)
        self._submit("after", 1)
        _wait_for("a log", lambda: self._log(alloc_id) == alloc_id)
        self._tasks("after", 1)

    def _stop(self):
        self._agent.call("DELETE", "/v1/job/fleet")
        _wait_for("all tasks complete", lambda: self._summary()["Complete"] == self._count)

    def _submit(self, name, count):
        script = 'echo $NOMAD_ALLOC_ID; echo $$ >> "$MARKERS.$NOMAD_ALLOC_ID"; exec sleep 3600'
        task = {
            "Name": "main",
            "Driver": "raw_exec",
            "Config": {"command": "/bin/sh", "args": ["-c", script]},
            "Env": {"MARKERS": str(self._markers / name)},
            "Resources": {"CPU": 10, "MemoryMB": 10},
            "LogConfig": {"MaxFiles": 1, "MaxFileSizeMB": 1},
        }
        group = {"Name": "main", "Count": count, "EphemeralDisk": {"SizeMB": 10}, "Tasks": [task]}
        self._agent.call(
            "PUT", "/v1/jobs", {"Job": {"ID": name, "Name": name, "TaskGroups": [group]}}
        )

    def _tasks(self, job, count):
        """Each allocation's process, by the word of the task itself."""

        def marked():
            pids = {p.suffix[1:]: p.read_text().split() for p in self._markers.glob(f"{job}.*")}
            return len(pids) >= count and all(pids.values()) and pids

        pids = _wait_for(f"the marks of {count} tasks", marked)
        _require(sum(map(len, pids.values())) == count, "a task started twice")
        _require(all(psutil.pid_exists(int(pid)) for (pid,) in pids.values()), "a task has died")
        return {alloc_id: psutil.Process(int(pid)) for alloc_id, (pid,) in pids.items()}

    def _check_logs_and_sockets(self, tasks):
        for alloc_id, task in tasks.items():
            _require(self._log(alloc_id) == alloc_id, f"allocation {alloc_id} has the wrong log")
            socket = Path(task.cwd(), "secrets/api.sock")
            _require(socket.is_socket(), f"allocation {alloc_id} has no API socket")

    def _is_ready(self):
        return [node["Status"] for node in self._agent.call("GET", "/v1/nodes")] == ["ready"]

    def _summary(self):
        began = time.monotonic()
        summary = self._agent.call("GET", "/v1/job/fleet/summary")["Summary"]["main"]
        self._slowest_answer = max(self._slowest_answer, time.monotonic() - began)
        _require(not (summary["Failed"] or summary["Lost"]), f"tasks went wrong: {summary}")
        return summary

    def _log(self, alloc_id):
        path = f"/v1/client/fs/logs/{alloc_id}?task=main&type=stdout&plain=true"
        return self._agent.raw("GET", path).decode().strip()


def _idle_figures(processes, seconds):
    def cpu_seconds():
        return sum(time.clock_gettime(~each.pid << 3 | 2) for each in processes)  # its CPU clock

    before = cpu_seconds()
    time.sleep(seconds)
    yield "idle_cpu", (cpu_seconds() - before) / seconds * 1000, "ms/s"
    yield "memory", sum(each.memory_full_info().pss for each in processes) / 2**20, "MB"
    yield "processes", len(processes), ""
    yield "descriptors", sum(each.num_fds() for each in processes), ""
    yield "most_descriptors_in_one", max(each.num_fds() for each in processes), ""


def _timed(work):
    began = time.monotonic()
    work()
    return time.monotonic() - began


def _wait_for(what, condition):
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):  # the agent does not answer yet
            if found := condition():
                return found
        time.sleep(0.02)
    raise Failed(f"{_PATIENCE_SECONDS} seconds passed without {what}")


def _require(holds, otherwise):
    if not holds:
        raise Failed(otherwise)
