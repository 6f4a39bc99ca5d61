"""A limit on the work that one filter may do, so that no record blocks the event loop for long."""

from steppe.model.errors import Invalid

# A step is about a microsecond: a comparison, or reading one item of a list.
FIRST_STEPS = 100_000
STEPS_PER_RECORD = 200
MAX_STEPS_ON_A_RECORD = 30_000

_CHARACTERS_PER_STEP = 64


class FilterBudget:
    """Counts a filter's steps. The total grows with each record, so only a long list takes long."""

    def __init__(self) -> None:
        self._spent, self._earned, self._allowed = 0, FIRST_STEPS, FIRST_STEPS

    def next_record(self) -> None:
        self._earned += STEPS_PER_RECORD
        self._allowed = min(self._earned, self._spent + MAX_STEPS_ON_A_RECORD)

    def spend(self, steps: int) -> None:
        self._spent += steps
        if self._spent > self._earned:
            raise Invalid(f"the filter takes more than {self._earned:,} steps: simplify it")
        if self._spent > self._allowed:
            most = f"{MAX_STEPS_ON_A_RECORD:,} steps on one record"
            raise Invalid(f"the filter takes more than {most}: simplify it")

    def spend_on(self, value: object) -> None:
        """Long text and lists cost more, since an operator may read all of them."""
        if isinstance(value, str):
            self.spend(1 + len(value) // _CHARACTERS_PER_STEP)
        else:
            self.spend(1 + len(value) if isinstance(value, (list, tuple)) else 1)
