"""A running task's lasting problems, each with one event when it begins and one when it ends.

Servers count such a problem against the job's health for as long as it is the task's last event.
"""

from collections.abc import Iterable

from steppe.client.context.task import TaskContext
from steppe.client.policy.events import open_problem
from steppe.model.task_state import RESOLVED


class OpenProblems:
    """The problems of one kind of event, or those of them whose messages begin with `prefix`."""

    def __init__(self, ctx: TaskContext, kind: str, prefix: str = "") -> None:
        self._ctx, self._kind = ctx, kind
        # A restarted agent still owes the end of the problem that it reported last.
        last = open_problem(ctx.record.state, kind)
        self.shown = {last} if last and last.startswith(prefix) else set()

    def update(self, problems: Iterable[str]) -> None:
        """Report what has changed. After an end, the problems that are left are repeated."""
        before, self.shown = self.shown, set(filter(None, problems))
        resolved = sorted(before - self.shown)
        if not self.shown:  # otherwise the next event supersedes them
            for problem in resolved:
                self._ctx.emit(self._kind, RESOLVED + problem)
        for problem in sorted(self.shown if resolved else self.shown - before):
            self._ctx.emit(self._kind, problem)
