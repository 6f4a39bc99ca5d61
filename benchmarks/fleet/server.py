"""The server under test: a real agent, in a process of its own."""

import re
import resource
import socket
import subprocess
import sys
from pathlib import Path

import psutil

_USUAL_DESCRIPTORS = 1024  # the soft limit that a shell or systemd gives


class Server:
    def __init__(self, directory, settings):
        """`settings` go inside the `server` block."""
        http_port, self.rpc_port = _free_ports()
        self.url = f"http://127.0.0.1:{http_port}"
        self.log, self._config = directory / "agent.log", directory / "agent.hcl"
        self.data_dir = directory / "data"
        self._config.write_text(f"""
data_dir  = "{self.data_dir}"
bind_addr = "127.0.0.1"
advertise {{
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
}}
ports {{
  http = {http_port}
  rpc  = {self.rpc_port}
}}
dns {{
  enabled = false
}}
consul {{
  auto_advertise = false
}}
server {{
  enabled = true
  {settings}
}}
""")
        self._earlier_peak = 0

    def start(self):
        command = [sys.executable, "-m", "steppe", "agent", f"-config={self._config}"]
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                command, stdout=log, stderr=log, preexec_fn=_limit_descriptors
            )

    def kill(self):
        if self.is_running():
            self._earlier_peak = self.peak_bytes()
            self._process.kill()
            self._process.wait()

    def is_running(self):
        return self._process.poll() is None

    def peak_bytes(self):
        """Resident, over all its starts."""
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return max(self._earlier_peak, int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024)

    def cpu_seconds(self):
        return sum(psutil.Process(self._process.pid).cpu_times()[:2])


def _limit_descriptors():
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(_USUAL_DESCRIPTORS, hard), hard))


def _free_ports():
    anywhere = "127.0.0.1", 0
    with socket.create_server(anywhere) as one, socket.create_server(anywhere) as other:
        return one.getsockname()[1], other.getsockname()[1]
