"""Bringing a task's files up to date before it is launched."""

from collections.abc import Sequence

from msgspec.structs import replace

from steppe.base.concurrency import first
from steppe.client.context.task import TaskContext
from steppe.client.integrations.template.render import TemplateRender
from steppe.model.errors import Invalid
from steppe.model.time import SECOND
from steppe.templates.env_file import parse_env

_PATIENCE = 3 * SECOND  # with the servers, before it says so or makes do with an earlier file


async def render_all(ctx: TaskContext, drafts: Sequence[TemplateRender]) -> None:
    """A file from an earlier launch is replaced if it can be, but never holds the task back."""
    alloc = ctx.alloc
    usable = [each for each in drafts if await _is_usable(ctx, each)]
    for draft in usable:
        if draft.stored:  # the new launch reads the file, so it is owed no other news of it
            draft.store(replace(draft.stored, act_at=None))
    deadline, current = alloc.now() + _PATIENCE, set(usable)
    while True:
        is_late = alloc.now() >= deadline
        waiting: list[TemplateRender] = []
        followed = [each for each in drafts if not (each.template.once and each in current)]
        for draft in followed:
            await draft.refresh()
            if draft.outcome.output is not None:
                await _write_if_new(draft, is_there=draft in current)
                current.add(draft)
            elif _must_wait(draft, draft in usable, is_late, is_first=not waiting):
                waiting.append(draft)
        if not waiting:
            return await alloc.node.store.durable()
        lateness = [] if is_late else [alloc.until_due(lambda: deadline)]
        await first(*lateness, *(each.until_changed() for each in followed))


async def _is_usable(ctx: TaskContext, draft: TemplateRender) -> bool:
    if not draft.stored or ctx.task.restart_policy.render_templates:
        return False
    if (data := await draft.written()) is None:
        return False
    try:
        parse_env(data if draft.template.envvars else b"")
    except Invalid:  # the task has written over it
        return False
    return True


async def _write_if_new(draft: TemplateRender, *, is_there: bool) -> None:
    """What a task has made of its file stays, unless there is a reason to render it again."""
    if not is_there or draft.stored != draft.rendered():
        await draft.write()
        draft.store(draft.rendered())


def _must_wait(draft: TemplateRender, has_file: bool, is_late: bool, *, is_first: bool) -> bool:
    """For a draft with no output. It may fail for want of a file that an earlier one writes."""
    outcome = draft.outcome
    if has_file:  # its trouble is told once the task runs
        return bool(outcome.unanswered) and not is_late
    if not outcome.error:
        draft.tell(draft.trouble(with_unanswered=is_late))
    elif is_first or not outcome.questions:
        raise Invalid(draft.trouble())
    return True
