"""The jobs of the soak, as the API takes them."""

MILLISECOND, SECOND = 10**6, 10**9

_NO_RESCHEDULING = {"Attempts": 0, "Unlimited": False}
_ONE_RESTART = {"Attempts": 1, "Delay": 10 * MILLISECOND, "Interval": 600 * SECOND, "Mode": "fail"}
_BRISK = {"MaxParallel": 2, "MinHealthyTime": 10 * MILLISECOND, "HealthCheck": "task_states"}
_SLEEP = "exec sleep 86400"


class Jobs:
    """A task of a passing job writes a line to the job's file in `markers` each time it starts."""

    def __init__(self, markers):
        self._mark = f'echo >> "{markers}/${{NOMAD_META_mark}}"'

    def chatty(self):
        """About 300 kB of output a second, for the followers."""
        return _job("chatty", "service", "while :; do printf '%30000s\\n' .; sleep 0.1; done")

    def crashing(self):
        """Replaced for ever, so that the chain of its allocations has no end."""
        again = {"Unlimited": True, "Delay": 5 * SECOND, "DelayFunction": "constant"}
        no_deployment = {"MaxParallel": 0}  # one that is under way keeps all its allocations
        return _job("crashing", "service", "exit 1", ReschedulePolicy=again, Update=no_deployment)

    def service(self, name, number):
        """With a port, a registration, an identity, and a template of variables and services."""
        text = (
            f'{{{{ with nomadVar "nomad/jobs/{name}" }}}}{{{{ .round }}}}{{{{ end }}}}'
            '{{ range nomadService "web" }} {{ .Port }}{{ end }}'
        )
        task = {
            "Templates": [{"EmbeddedTmpl": text, "DestPath": "secrets/seen", "ChangeMode": "noop"}],
            "Identity": {"Name": "default", "File": True},
        }
        group = {
            "Networks": [{"DynamicPorts": [{"Label": "http"}]}],
            "Services": [{"Name": name, "PortLabel": "http", "Provider": "nomad"}],
            "Update": _BRISK,
        }
        script, meta = f"{self._mark}; {_SLEEP}", {"mark": f"{name}.{number}"}
        return _job(name, "service", script, task, Count=2, Meta=meta, **group)

    def batch(self, name, count, ending="echo done", task=None, **group):
        group |= {"Count": count, "Meta": {"mark": name}, "ReschedulePolicy": _NO_RESCHEDULING}
        return _job(name, "batch", f"{self._mark}; {ending}", task, **group)

    def parameterized(self):
        task = {"DispatchPayload": {"File": "input"}}
        job = _job("work", "batch", f"{self._mark}; cat local/input", task)
        return job | {"ParameterizedJob": {"Payload": "required", "MetaRequired": ["mark"]}}

    def unplaceable(self, name):
        return _job(name, "service", _SLEEP, {"Resources": {"MemoryMB": 10**7}})


def _job(name, kind, script, task=None, **group):
    task = {
        "Name": "main",
        "Driver": "raw_exec",
        "Config": {"command": "/bin/sh", "args": ["-c", script]},
        "Resources": {"CPU": 20, "MemoryMB": 32},
        "LogConfig": {"MaxFiles": 2, "MaxFileSizeMB": 1},
    } | (task or {})
    shared = {"Name": "main", "EphemeralDisk": {"SizeMB": 10}, "RestartPolicy": _ONE_RESTART}
    return {"ID": name, "Type": kind, "TaskGroups": [shared | group | {"Tasks": [task]}]}
