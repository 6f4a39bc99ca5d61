"""Preparation steps, garbage collection and dynamic metadata."""

import asyncio
from asyncio import sleep

import pytest
from msgspec.structs import replace

from steppe.client.context.hooks import GroupHook, Scope, TaskHook
from steppe.protocol.calls import CollectGarbage, Done, ListFiles, UpdateMeta
from tests.client.bench import job, restarts, scenario, task, with_hooks


class Network(GroupHook):
    scope = Scope.BOOT

    def __init__(self, log):
        self._log = log

    async def prepare(self, ledger):
        self._log.append("wire")

    async def teardown(self, ledger):
        self._log.append("unwire")


class Template(TaskHook):
    def __init__(self, log):
        self._log, self.ready, self.changes = log, asyncio.Event(), asyncio.Queue()

    async def prepare(self, site, spec):
        await self.ready.wait()
        self._log.append("render")

    def amend_spec(self, site, spec):
        return replace(spec, env=spec.env | {"COLOUR": "teal"})

    async def run(self, site):
        site.restart(await self.changes.get())

    async def teardown(self, site):
        self._log.append("withdraw")


async def add_steps(bench):
    template = Template(log := [])
    bench.integrations += (with_hooks(group_hooks=[Network(log)], task_hooks=[template]),)
    await bench.restart()
    return log, template


@scenario
async def test_steps_prepare_each_launch_and_are_torn_down_by_scope(bench):
    log, template = await add_steps(bench)
    template.ready.set()
    await bench.assign(job(task(config={"args": ["${COLOUR}"]}, restart_policy=restarts(0))))
    assert bench.processes()[0].spec.config == {"args": ["teal"]}
    await bench.restart()
    assert log == ["wire", "render"]
    template.changes.put_nowait("Template changed")
    await sleep(2)
    assert log[2:] == ["withdraw", "wire", "render"]
    await bench.stop()
    await sleep(2)
    assert sorted(log[5:]) == ["unwire", "withdraw"]
    assert bench.directories.exists("a1")


@scenario
async def test_a_step_that_waits_does_not_hold_up_a_stop(bench):
    await add_steps(bench)
    await bench.assign(job())
    await bench.stop()
    assert (bench.status(), bench.driver.history) == ("complete", [])


async def finish(bench, *alloc_ids):
    for alloc_id in alloc_ids:
        await bench.assign(job(kind="batch"), alloc_id)
        await bench.exit()


@pytest.mark.parametrize("disk_used, kept", [(10, ["a1", "live"]), (95, ["live"])])
@scenario
async def test_the_oldest_ended_allocations_are_collected(bench, disk_used, kept):
    bench.settings, bench.disk_used = {"gc_max_allocs": 2}, disk_used
    await bench.restart()
    await bench.assign(job(task("other"), name="other"), "live")
    await finish(bench, "a3", "a2", "a1")
    await sleep(60)
    assert sorted(bench.directories.allocations()) == kept


@scenario
async def test_a_collected_allocation_is_remembered_until_the_servers_know_its_end(bench):
    await finish(bench, "a1")
    assert await bench.call(CollectGarbage()) == Done()
    assert "garbage collected" in (await bench.call(ListFiles(alloc_id="a1", path="/"))).message
    await bench.restart()
    assert bench.driver.history == ["start main"]
    await bench.amend(client_status="complete")
    await bench.restart()
    assert not bench.client.has_allocation("a1")


@scenario
async def test_a_running_allocation_is_not_collected(bench):
    await bench.assign(job())
    assert "has not ended" in (await bench.call(CollectGarbage(alloc_id="a1"))).message


@scenario
async def test_dynamic_metadata_overrides_hides_and_lasts(bench):
    bench.settings = {"meta": {"rack": "r1", "row": "7", "site": "x"}}
    await bench.restart()
    await bench.call(UpdateMeta(changes={"rack": "r2", "row": None, "never": None}))
    assert bench.server.node.meta == {"rack": "r2", "site": "x"}
    await bench.restart()
    assert bench.server.node.meta == {"rack": "r2", "site": "x"}
    assert (await bench.call(UpdateMeta())).meta.dynamic == {"rack": "r2", "row": None}


@pytest.mark.parametrize(
    "changes, cause",
    [
        ({"a b": "1"}, "cannot be a metadata key"),
        ({"": "1"}, "cannot be a metadata key"),
        ({"big": "x" * 70_000}, "at most 64 KiB"),
        ({"fine": "1"}, "disk is full"),
    ],
)
@scenario
async def test_refused_metadata_changes_nothing(bench, changes, cause):
    bench.disk.is_full = True
    assert cause in (await bench.call(UpdateMeta(changes=changes))).message
    bench.disk.make_room()
    await sleep(2)
    await bench.restart()
    assert bench.server.node.meta == {}
