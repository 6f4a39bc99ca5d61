"""Rendering a task's templates, and acting on their changes."""

import contextlib
from functools import partial

from msgspec.structs import replace

from steppe.client.steps.site import Site
from steppe.client.steps.step import TaskStep
from steppe.client.templating.actions import Actions
from steppe.client.templating.before_launch import render_all
from steppe.client.templating.changes import Follower
from steppe.client.templating.draft import open_drafts
from steppe.client.templating.files import TaskFiles
from steppe.drivers.driver import LaunchSpec
from steppe.model.errors import Invalid
from steppe.templates.env_file import parse_env
from steppe.templates.renderer import Renderer


class Templates(TaskStep):
    def __init__(self) -> None:
        self._renderer = Renderer()

    async def prepare(self, site: Site, spec: LaunchSpec) -> None:
        if site.task.templates:
            with open_drafts(site, TaskFiles(site, spec), self._renderer) as drafts:
                await render_all(site, drafts)

    def contribute(self, site: Site, spec: LaunchSpec) -> LaunchSpec:
        env = spec.env
        for template in site.task.templates:
            if template.envvars:
                # It was sound at the launch. What the task has done to it must not bar `exec`.
                with contextlib.suppress(Invalid):
                    env = env | parse_env(TaskFiles(site, spec).written(template) or b"")
        return replace(spec, env=env)

    async def attend(self, site: Site) -> None:
        if not site.task.templates or not site.describe:
            return
        files = TaskFiles(site, site.describe(self))
        actions = Actions(site, partial(site.describe, None), files.env)
        with open_drafts(site, files, self._renderer) as drafts:
            await Follower(site, drafts, actions).run()
