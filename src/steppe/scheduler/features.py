"""Keeps a group off the nodes whose older release lacks a feature that the group uses."""

from msgspec.structs import replace

from steppe.model.features import FEATURES, used
from steppe.model.job import Job, TaskGroup
from steppe.model.node import Fingerprint
from steppe.model.release import VERSION_ATTRIBUTE, missing_on

_ON_NODES = frozenset(each for each in FEATURES if each.on_nodes)


class NodeFeatures:
    def __init__(self, job: Job, group: TaskGroup) -> None:
        self.needed = used(replace(job, task_groups=(group,)), _ON_NODES)

    def why_unsupported(self, node: Fingerprint) -> str:
        """A message that names the first missing feature, or "" if the node has them all."""
        for feature in self.needed:
            if feature in missing_on(node):
                version = node.attributes.get(VERSION_ATTRIBUTE, "on the node")
                return f"missing feature {feature.name}: upgrade Steppe {version}"
        return ""
