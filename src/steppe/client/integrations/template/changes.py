"""Following the data of a running task's templates.

A change is recorded before its file is replaced, and stays recorded until its change mode has been
applied. So if the agent is killed at any point, the next one finishes the work.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from steppe.base.concurrency import first
from steppe.client.context.problems import OpenProblems
from steppe.client.context.task import TaskContext
from steppe.client.integrations.template.actions import ChangeModes
from steppe.client.integrations.template.render import TemplateRender
from steppe.client.policy.records import Rendered
from steppe.model.errors import SteppeError
from steppe.model.time import SECOND, Instant

_RETRY = 5 * SECOND


class _Unwritten(NamedTuple):
    data: str
    since: Instant
    due: Instant
    error: str = ""  # of the last try to write it


class TemplateWatcher:
    """Rewrites a running task's files when their data changes, and applies the change modes."""

    def __init__(
        self, ctx: TaskContext, renders: Sequence[TemplateRender], actions: ChangeModes
    ) -> None:
        self._ctx, self._actions, self._all = ctx, actions, renders
        self._renders = [
            each
            for each in renders
            if not (each.stored.is_final if each.stored else each.template.once)
        ]
        self._unwritten: dict[TemplateRender, _Unwritten] = {}
        self._open = OpenProblems(ctx, "Template")

    async def run(self) -> None:
        alloc = self._ctx.alloc
        if not self._renders:
            await self._act_on_what_is_due()
        while self._renders:
            await self._render_again()
            await self._write_what_is_due()
            self._report_problems()
            await self._act_on_what_is_due()
            changes = (each.until_changed() for each in self._renders)
            await first(alloc.until_due(self._next_moment), *changes)

    async def _render_again(self) -> None:
        """Render all templates as of one moment, so that what changed is written together."""
        now, settings = self._ctx.alloc.now(), self._ctx.alloc.node.config.templates
        for render in self._renders:
            await render.refresh()
            outcome, before = render.outcome, self._unwritten.pop(render, None)
            if outcome.output is None or outcome.data == _stored(render).data:
                continue
            if before and before.data == outcome.data:
                self._unwritten[render] = before
            else:
                least, most = settings.quiet_period(render.template.wait)
                since = before.since if before else now
                self._unwritten[render] = _Unwritten(
                    outcome.data, since, min(now + least, since + most)
                )

    async def _write_what_is_due(self) -> None:
        alloc = self._ctx.alloc
        now = alloc.now()
        due = [render for render, unwritten in self._unwritten.items() if unwritten.due <= now]
        if not due:
            return
        acting = (each.template for each in due if each.template.change_mode != "noop")
        splay = max((each.splay for each in acting), default=0)
        act_at = now + int(splay * alloc.node.host.rng.random())
        for render in due:
            unwritten = self._unwritten.pop(render)
            try:
                await self._write(render, act_at)
            except SteppeError as error:
                self._unwritten[render] = unwritten._replace(due=now + _RETRY, error=str(error))

    def _report_problems(self) -> None:
        problems = {
            self._unwritten[each].error if each in self._unwritten else each.problem()
            for each in self._renders
        }
        is_unsure = any(each.outcome.unanswered for each in self._renders)
        self._open.update(problems | self._open.shown if is_unsure else problems)

    async def _write(self, render: TemplateRender, act_at: Instant) -> None:
        stored, is_silent = _stored(render), render.template.change_mode == "noop"
        is_whole = stored.data or not render.stored  # a node that lost its store has no digest
        if is_whole and await render.written() == render.outcome.output:
            is_owed = not (render.stored or is_silent) and await render.is_newer_than_task()
            render.store(render.rendered(act_at if is_owed else stored.act_at))
            return
        render.store(replace(stored, data=""))
        await self._ctx.alloc.node.store.durable()
        await render.write()
        render.store(render.rendered(None if is_silent else stored.act_at or act_at))

    async def _act_on_what_is_due(self) -> None:
        now = self._ctx.alloc.now()
        owed = ((render, _stored(render).act_at) for render in self._all)
        if due := [render for render, moment in owed if moment and moment <= now]:
            await self._actions.apply([each.template for each in due])
            for render in due:
                render.store(replace(_stored(render), act_at=None))

    def _next_moment(self) -> Instant | None:
        writes = (each.due for each in self._unwritten.values())
        actions = (_stored(each).act_at for each in self._renders)
        return min(filter(None, (*writes, *actions)), default=None)


def _stored(render: TemplateRender) -> Rendered:
    return render.stored or Rendered()
