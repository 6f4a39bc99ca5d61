"""Distinguishes a Consul check's real results from its initial or leftover status."""

from steppe.consul.services import ListedCheck
from steppe.model.service import ServiceCheck
from steppe.model.time import SECOND


class CheckStatusFilter:
    """Follows one check, from the start of its task's run or of the agent."""

    def __init__(self, check: ServiceCheck) -> None:
        self._check = check
        self._first: tuple[ListedCheck, float] | None = None  # and when it was seen

    def status(self, listed: ListedCheck | None, listed_at: float) -> str:
        """Consul's status, or "pending" while that may not come from a recent probe."""
        if not listed:
            self._first = None
            return "pending"
        first, since = self._first = self._first or (listed, listed_at)
        check, age = self._check, (listed_at - since) * SECOND
        if check.initial_status == listed.status == "passing":
            return listed.status
        may_be_of_last_run = listed == first and listed.status != "passing"
        is_doubtful = not listed.output or may_be_of_last_run
        return "pending" if is_doubtful and age < check.interval + check.timeout else listed.status
