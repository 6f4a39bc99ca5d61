"""Following the data of a running task's templates.

A change is recorded before its file is replaced, and stays recorded until the task has heard of
it. So wherever the agent is killed, the next one finishes the job.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from steppe.base.concurrency import first
from steppe.client.context.task import TaskContext
from steppe.client.integrations.template.actions import Actions
from steppe.client.integrations.template.render import TemplateRender
from steppe.client.policy.records import Rendered
from steppe.model.errors import SteppeError
from steppe.model.time import SECOND, Instant

_RETRY = 5 * SECOND


class _Unwritten(NamedTuple):
    data: str
    since: Instant
    due: Instant


class TemplateWatcher:
    def __init__(
        self, ctx: TaskContext, drafts: Sequence[TemplateRender], actions: Actions
    ) -> None:
        self._ctx, self._actions = ctx, actions
        self._drafts = [each for each in drafts if not _stored(each).is_final]
        self._unwritten: dict[TemplateRender, _Unwritten] = {}

    async def run(self) -> None:
        alloc = self._ctx.alloc
        while self._drafts:
            await self._look()
            await self._write_what_is_due()
            await self._act_on_what_is_due()
            changes = (each.until_changed() for each in self._drafts)
            await first(alloc.until_due(self._next_moment), *changes)

    async def _look(self) -> None:
        """One moment serves for all, so that what changed together is written together."""
        now, settings = self._ctx.alloc.now(), self._ctx.alloc.node.config.templates
        for draft in self._drafts:
            await draft.refresh()
            outcome, before = draft.outcome, self._unwritten.pop(draft, None)
            if outcome.output is None or outcome.data == _stored(draft).data:
                draft.tell(draft.trouble())
            elif before and before.data == outcome.data:
                self._unwritten[draft] = before
            else:
                least, most = settings.quiet_period(draft.template.wait)
                since = before.since if before else now
                self._unwritten[draft] = _Unwritten(
                    outcome.data, since, min(now + least, since + most)
                )

    async def _write_what_is_due(self) -> None:
        alloc = self._ctx.alloc
        now = alloc.now()
        due = [draft for draft, unwritten in self._unwritten.items() if unwritten.due <= now]
        if not due:
            return
        acting = (each.template for each in due if each.template.change_mode != "noop")
        splay = max((each.splay for each in acting), default=0)
        act_at = now + int(splay * alloc.node.host.rng.random())
        for draft in due:
            unwritten = self._unwritten.pop(draft)
            try:
                await self._write(draft, act_at)
            except SteppeError as refusal:
                draft.tell(str(refusal))
                self._unwritten[draft] = unwritten._replace(due=now + _RETRY)

    async def _write(self, draft: TemplateRender, act_at: Instant) -> None:
        stored = _stored(draft)
        if stored.data and await draft.written() == draft.outcome.output:
            draft.store(draft.rendered(stored.act_at))
            return
        draft.store(replace(stored, data=""))
        await self._ctx.alloc.node.store.durable()
        await draft.write()
        is_silent = draft.template.change_mode == "noop"
        draft.store(draft.rendered(None if is_silent else stored.act_at or act_at))

    async def _act_on_what_is_due(self) -> None:
        now = self._ctx.alloc.now()
        owed = ((draft, _stored(draft).act_at) for draft in self._drafts)
        if due := [draft for draft, moment in owed if moment and moment <= now]:
            await self._actions.carry_out([each.template for each in due])
            for draft in due:
                draft.store(replace(_stored(draft), act_at=None))

    def _next_moment(self) -> Instant | None:
        writes = (each.due for each in self._unwritten.values())
        actions = (_stored(each).act_at for each in self._drafts)
        return min(filter(None, (*writes, *actions)), default=None)


def _stored(draft: TemplateRender) -> Rendered:
    return draft.stored or Rendered()
