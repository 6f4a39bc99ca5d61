"""Restarts of the agent, reboots, full disks and silent servers."""

from asyncio import sleep

import pytest
from msgspec.structs import replace

from steppe.model.errors import Unavailable
from steppe.model.policies import DisconnectStrategy
from steppe.model.time import SECOND
from steppe.protocol.calls import RestartTasks
from tests.client.bench import job, restarts, scenario, task

INIT = task("init", "prestart")
FENCED = job(
    task(shutdown_delay=60 * SECOND),
    disconnect=DisconnectStrategy(stop_on_client_after=20 * SECOND),
)


@scenario
async def test_tasks_are_taken_back_with_no_server(bench):
    await bench.assign(job(task(restart_policy=restarts(1)), kind="batch"))
    node_id = bench.client.node_id
    await bench.server.hang_up()
    await bench.restart()
    assert (bench.client.node_id, bench.client.server_address) == (node_id, None)
    assert bench.driver.history == ["start main"]
    await bench.exit(code=1)
    await sleep(2)
    assert bench.running() == ["main"]


@scenario
async def test_the_first_report_tells_of_an_exit_that_nobody_saw(bench):
    await bench.assign(job())
    await bench.crash()
    await bench.exit(code=7)
    await bench.start()
    (report,) = bench.server.hellos[-1].reports
    assert report.client_status == "failed"
    assert report.task_states["main"].events[3].exit_code == 7


@scenario
async def test_attempts_and_the_restart_delay_outlast_the_agent(bench):
    await bench.assign(job(task(restart_policy=restarts(1, delay=40))))
    await bench.exit(code=1)
    await sleep(30)
    await bench.restart()
    assert not bench.running()
    await sleep(21)
    await bench.exit(code=1)
    assert bench.status() == "failed"


@scenario
async def test_the_kill_deadline_outlasts_the_agent(bench):
    bench.driver.stubborn.add("main")
    await bench.assign(job(task(kill_timeout=20 * SECOND)))
    await bench.stop()
    await sleep(15)
    await bench.restart()
    assert bench.running() == ["main"]
    await sleep(5)
    assert bench.status() == "complete"


@scenario
async def test_a_restart_request_is_served_once_across_a_crash(bench):
    await bench.assign(job())
    await bench.call(RestartTasks(alloc_id="a1"))
    for _ in range(2):
        await bench.restart()
        await sleep(10)
    assert (bench.driver.history.count("start main"), bench.state().restarts) == (2, 1)


@scenario
async def test_a_reboot_costs_no_attempt_and_repeats_no_finished_task(bench):
    await bench.assign(job(INIT, task()))
    await bench.exit("init")
    await bench.reboot()
    assert bench.driver.history == ["start init", "start main", "start main"]
    assert bench.status() == "running"


@pytest.mark.parametrize(
    ("kind", "code", "status"),
    [("service", 0, "running"), ("service", 1, "running"), ("batch", 0, "complete")],
)
@scenario
async def test_a_task_that_exits_as_its_machine_shuts_down(bench, kind, code, status):
    await bench.assign(job(kind=kind))
    await bench.crash()
    (process,) = bench.processes()
    process.end(code)
    process.result = replace(process.result, before_reboot=True)
    await bench.start()
    assert (bench.status(), bench.events()[3]) == (status, "Terminated")


@pytest.mark.parametrize("kind", ["batch", "sysbatch", "service"])
@scenario
async def test_work_that_was_ended_from_outside_runs_again_at_no_cost(bench, kind):
    await bench.assign(job(kind=kind))
    bench.processes()[0].end(0, interrupted=True)
    await sleep(1)
    assert (bench.status(), bench.driver.history) == ("running", ["start main"] * 2)


@pytest.mark.parametrize(
    ("kind", "hook", "starts", "status"),
    [
        ("batch", "", 1, "failed"),
        ("sysbatch", "", 1, "failed"),
        ("batch", "prestart", 1, "failed"),
        ("service", "", 2, "running"),
        ("service", "prestart", 2, "running"),
        ("service", "poststart", 1, "running"),
    ],
)
@scenario
async def test_a_task_whose_exit_code_is_lost(bench, kind, hook, starts, status):
    await bench.assign(job(task("it", hook, restart_policy=restarts(3)), task(), kind=kind))
    (process,) = (each for each in bench.processes() if each.spec.task == "it")
    process.has_shim = False
    process.end(0)
    await sleep(10)
    assert (bench.driver.history.count("start it"), bench.status()) == (starts, status)
    assert any("Exit Code: unknown" in each.display_message for each in bench.state("it").events)


@scenario
async def test_what_was_replaced_during_a_reboot_does_not_start(bench):
    await bench.assign(job())
    await bench.server.hang_up("s1:1")
    await bench.crash()
    await bench.stop(client_status="lost")
    await bench.reboot()
    assert bench.driver.history == ["start main"]


@pytest.mark.parametrize(
    "spec, alone", [(job(), True), (job(kind="batch"), False), (FENCED, False)]
)
@scenario
async def test_what_comes_back_from_a_reboot_with_no_server(bench, spec, alone):
    await bench.assign(spec)
    await bench.server.hang_up()
    await bench.reboot()
    await sleep(5)
    assert bool(bench.running()) == alone
    bench.server.reachable = ["s2:1"]
    await sleep(5)
    assert (bench.running(), bench.client.server_address) == (["main"], "s2:1")


@pytest.mark.parametrize("noticed_by", ["restart", "reboot", "exit"])
@scenario
async def test_without_its_directory_an_allocation_starts_over(bench, noticed_by):
    await bench.assign(job(INIT, task(restart_policy=restarts(1))))
    await bench.exit("init")
    await bench.directories.remove("a1")
    await getattr(bench, noticed_by)()
    await sleep(3)
    assert bench.running() == ["init"]
    await bench.exit("init")
    assert bench.running() == ["main"]


@scenario
async def test_a_driver_that_cannot_answer_loses_no_task(bench):
    await bench.assign(job())
    bench.driver.errors["look_up"] = Unavailable("the engine is down")
    await bench.restart()
    await sleep(20)
    assert bench.server.hellos[-1].reports[0].client_status == "running"
    bench.driver.errors.clear()
    await bench.stop()
    await sleep(40)
    assert (bench.status(), bench.driver.history) == ("complete", ["start main", "stop main"])


@scenario
async def test_a_start_takes_two_writes_and_two_reports(bench):
    journal, writes, reports = bench.client.node.host.journal, [], []
    append = journal.append
    journal.append = lambda entries: writes.append(entries) or append(entries)
    bench.client.node.store.subscribe(reports.append)
    await bench.assign(job())
    assert [each.client_status for each in reports] == ["pending", "running"]
    assert len(writes) == 2


@scenario
async def test_a_full_disk_starts_nothing_and_reports_and_keeps_every_exit(bench):
    await bench.assign(job(kind="batch"))
    bench.disk.is_full = True
    await bench.assign(job(task("next"), name="next"), "a2")
    await bench.exit()
    await bench.restart()
    await sleep(5)
    assert (bench.running(), bench.status()) == ([], "complete")
    bench.disk.make_room()
    await sleep(2)
    assert (bench.status(), bench.driver.history) == ("complete", ["start main", "start next"])


@scenario
async def test_a_full_disk_holds_back_a_restart_but_not_a_stop(bench):
    await bench.assign(job())
    bench.disk.is_full = True
    assert "disk is full" in (await bench.call(RestartTasks(alloc_id="a1"))).message
    await sleep(10)
    assert bench.driver.history == ["start main"]
    await bench.stop()
    await sleep(2)
    assert not bench.running()


@pytest.mark.parametrize("fault", ["mute", "gone", "gone, and the agent restarts"])
@scenario
async def test_stop_on_client_after(bench, fault):
    await bench.assign(FENCED)
    await bench.assign(job(task("other"), name="other"), "a2")
    await sleep(60)
    if fault == "mute":
        bench.server.answers = False
    else:
        await bench.server.hang_up()
    await sleep(18)
    if "restarts" in fault:
        await bench.restart()
    assert bench.running() == ["main", "other"]
    await sleep(5)
    assert bench.running() == ["other"]
    bench.server.answers, bench.server.reachable = True, ["s1:1"]
    await sleep(30)
    assert bench.status() == "lost"


@scenario
async def test_a_forgotten_node_stops_and_deletes_what_is_no_longer_wanted(bench):
    await bench.assign(job(task(), task("last", "poststop")))
    bench.server.assigned.clear()
    await bench.server.hang_up("s2:1")
    await sleep(3)
    assert bench.driver.history == ["start main", "stop main"]
    assert not bench.client.has_allocation("a1") and not bench.directories.exists("a1")
    assert list(bench.disk.records) == [("node", "")]


@scenario
async def test_a_node_that_lost_its_store_leaves_no_task_running_unminded(bench):
    await bench.assign(job())
    await bench.crash()
    bench.disk.records.clear()
    bench.server.assigned.clear()
    await bench.start()
    assert not bench.running()


@scenario
async def test_one_bad_assignment_harms_no_other(bench):
    await bench.assign(job(task("bad"), name="bad"), "a2")
    await bench.amend("a2", task_group="absent")
    await bench.assign(job(task("good")))
    assert bench.running() == ["bad", "good"]
