"""What templates add to a node. Their code is loaded only once a task has one."""

from functools import cached_property

from steppe.client.context.alloc import AllocContext
from steppe.client.context.hooks import Hooks
from steppe.client.context.integration import Integration


class TemplateIntegration(Integration):
    def hooks_for(self, alloc: AllocContext) -> Hooks:
        return self._hooks if any(each.templates for each in alloc.desired.group.tasks) else Hooks()

    @cached_property
    def _hooks(self) -> Hooks:
        from steppe.client.integrations.template.hook import Templates

        return Hooks(task=[Templates()])
