"""Rounds of work, each of which leaves the cluster as it found it."""

import base64
import time

from benchmarks.soak.followers import Followers
from benchmarks.soak.jobs import Jobs
from tests.acceptance.harness import wait_for

COLLECTION = """
    job_gc_interval         = "200ms"
    job_gc_threshold        = "300ms"
    eval_gc_threshold       = "300ms"
    batch_eval_gc_threshold = "300ms"
    deployment_gc_threshold = "300ms"
"""

_PATIENCE_SECONDS = 90
_REST_SECONDS = 0.3  # for the node to remove what the server has forgotten
_DISPATCHES = 3
_STANDING = {"chatty", "crashing", "web", "work"}


class Churn:
    def __init__(self, server, node, markers):
        self._server, self._node, self._markers = server, node, markers
        self._api, self._jobs = server.api, Jobs(markers)
        self.rounds = self.task_starts = 0
        for job in self._jobs.chatty(), self._jobs.crashing(), self._jobs.parameterized():
            self._api.put("/v1/jobs", {"Job": job})
        (chatty,) = server.running("chatty", timeout=_PATIENCE_SECONDS)
        self.followers = Followers(server, node, chatty["ID"])

    def round(self, restart=None):
        """`restart` is called while the round's tasks are starting."""
        self.rounds += 1
        self.followers.stall()
        with self.followers.visiting():
            token = self._api.put("/v1/acl/token", {"Type": "management"})
            starts = self._submit(self.rounds)
            if restart:
                restart()
                self.followers.drop_stalled()
                self._until(lambda: self._node.api.get("/v1/agent/health"), "session")
            self._await(starts)
            self._withdraw(self.rounds)
            self._api.delete(f"/v1/acl/token/{token['AccessorID']}")
        self._until(self._is_collected, "collection of the round's jobs")
        time.sleep(_REST_SECONDS)

    def _submit(self, number):
        """Gives how many starts each marker is to show."""
        api, jobs = self._api, self._jobs
        for name in "web", f"purged-{number}", f"stopped-{number}":
            api.put(f"/v1/var/nomad/jobs/{name}", {"Items": {"round": str(number)}})
            api.put("/v1/jobs", {"Job": jobs.service(name, number)})
        api.put("/v1/jobs", {"Job": jobs.batch(f"batch-{number}", 6)})
        api.put("/v1/jobs", {"Job": jobs.batch(f"failing-{number}", 2, "exit 1")})
        api.put("/v1/jobs", {"Job": jobs.unplaceable(f"blocked-{number}")})
        payload = base64.b64encode(b"input" * 200).decode()
        for _ in range(_DISPATCHES):
            api.put(
                "/v1/job/work/dispatch", {"Payload": payload, "Meta": {"mark": f"work-{number}"}}
            )
        return {
            f"web.{number}": 2,
            f"purged-{number}.{number}": 2,
            f"stopped-{number}.{number}": 2,
            f"batch-{number}": 6,
            f"failing-{number}": 4,
            f"work-{number}": _DISPATCHES,
        }

    def _await(self, starts):
        for name, count in starts.items():
            marker = self._markers / name
            self._until(
                lambda m=marker, n=count: m.stat().st_size == n, f"{count} starts of {name}"
            )
            marker.unlink()
            self.task_starts += count
        deployment = "/v1/job/web/deployment"
        self._until(lambda: self._api.get(deployment)["Status"] == "successful", "update of web")

    def _withdraw(self, number):
        for name, purge in ("purged", True), ("stopped", False), ("blocked", True):
            self._api.delete(f"/v1/job/{name}-{number}?purge={purge}")
        for name in "purged", "stopped":
            self._api.delete(f"/v1/var/nomad/jobs/{name}-{number}")

    def _is_collected(self):
        return {job["ID"] for job in self._api.get("/v1/jobs")} == _STANDING

    def _until(self, condition, what):
        wait_for(condition, f"{what} in round {self.rounds}", _PATIENCE_SECONDS)
