"""Rendering a task's templates, and acting on their changes."""

import contextlib
from functools import partial

from msgspec.structs import replace

from steppe.client.context.hooks import Phase, TaskHook
from steppe.client.context.task import TaskContext
from steppe.client.integrations.template.actions import ChangeModes
from steppe.client.integrations.template.before_launch import render_all
from steppe.client.integrations.template.changes import TemplateWatcher
from steppe.client.integrations.template.files import TaskFiles
from steppe.client.integrations.template.render import open_renders
from steppe.drivers.driver import LaunchSpec
from steppe.model.errors import Invalid
from steppe.templates.env_file import parse_env
from steppe.templates.renderer import Renderer


class Templates(TaskHook):
    phase = Phase.FILES

    def __init__(self) -> None:
        self._renderer = Renderer()

    async def prepare(self, ctx: TaskContext, spec: LaunchSpec) -> None:
        if ctx.task.templates:
            with open_renders(ctx, TaskFiles(ctx, spec), self._renderer) as renders:
                await render_all(ctx, renders)

    def amend_spec(self, ctx: TaskContext, spec: LaunchSpec) -> LaunchSpec:
        env = spec.env
        for template in ctx.task.templates:
            if template.envvars:
                # The file parsed at the launch. If the task has spoiled it, `exec` must still work.
                with contextlib.suppress(Invalid):
                    env = env | parse_env(TaskFiles(ctx, spec).written(template) or b"")
        return replace(spec, env=env)

    async def run(self, ctx: TaskContext) -> None:
        if not ctx.task.templates or not ctx.describe:
            return
        files = TaskFiles(ctx, ctx.describe(self))
        actions = ChangeModes(ctx, partial(ctx.describe, None), files.env)
        with open_renders(ctx, files, self._renderer) as renders:
            await TemplateWatcher(ctx, renders, actions).run()
