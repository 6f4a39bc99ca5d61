"""What a server keeps of its users' large input is bounded in bytes."""

import gc
import tracemalloc
from contextlib import contextmanager

from steppe.auth.permissions import Permissions
from steppe.scheduler.constraints import compare, reader
from steppe.server.workloads.versions import VERSIONS_KEPT
from tests.api.inside import inside

SIZE = 2**19


@contextmanager
def keeping_under(most):
    tracemalloc.start()
    try:
        yield
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < most
    finally:
        tracemalloc.stop()


@inside()
async def test_a_job_that_is_changed_listed_and_read_leaves_only_its_versions(agent, monkeypatch):
    monkeypatch.setattr("steppe.server.events.BYTES_KEPT", 2 * SIZE)

    async def register(number):
        task = {"Name": "t", "Driver": "raw_exec", "Config": {"command": "true"}}
        task["Templates"] = [{"DestPath": "local/a", "EmbeddedTmpl": f"{number:{SIZE}}"}]
        job = {"ID": "app", "TaskGroups": [{"Name": "g", "Count": 0, "Tasks": [task]}]}
        async with agent.http.put("/v1/jobs", json={"Job": job}) as answer:
            assert answer.status == 200
        await agent.get("job/app")

    await register(0)
    await agent.get("jobs")
    with keeping_under((VERSIONS_KEPT + 14) * SIZE):
        for number in range(1, 50):
            await register(number)


def test_caches_that_are_keyed_by_users_text_keep_little_of_it():
    may = Permissions()
    with keeping_under(10 * SIZE):
        for number in range(50):
            text = f"{number:{SIZE}}"
            assert not may.namespace(text, "read-job")
            assert reader(text)(None) == text
            assert not compare("a", "set_contains", text)
