"""When a node tells its servers of a new allocation."""

import asyncio
from unittest import mock

from steppe.client.context.hooks import TaskHook
from tests.client.bench import job, scenario, with_hooks


async def statuses_reported(bench, seconds_to_prepare):
    class Slow(TaskHook):
        async def prepare(self, ctx, spec):
            await asyncio.sleep(seconds_to_prepare)

    bench.integrations += (with_hooks(task_hooks=[Slow()]),)
    await bench.restart()
    with mock.patch.object(bench.server, "_answer", wraps=bench.server._answer) as answer:
        await bench.assign(job())
    messages = (call.args[1] for call in answer.call_args_list)
    return [each.client_status for sent in messages for each in getattr(sent, "reports", ())]


@scenario
async def test_a_quick_start_takes_one_report(bench):
    assert await statuses_reported(bench, 0.02) == ["running"]


@scenario
async def test_a_slow_start_is_reported_before_it_ends(bench):
    assert await statuses_reported(bench, 60) == ["pending"]
