"""What artifacts add to a node. Their code is loaded only once a task has one."""

from functools import cached_property

from steppe.client.context.alloc import AllocContext
from steppe.client.context.hooks import Hooks
from steppe.client.context.integration import Integration


class ArtifactIntegration(Integration):
    def hooks_for(self, alloc: AllocContext) -> Hooks:
        return self._hooks if any(each.artifacts for each in alloc.desired.group.tasks) else Hooks()

    @cached_property
    def _hooks(self) -> Hooks:
        from steppe.client.integrations.artifact.hook import Artifacts

        return Hooks(task=[Artifacts()])
