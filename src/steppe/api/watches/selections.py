"""The part of a table that a blocking query watches."""

from collections.abc import Hashable, Iterable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from steppe.model.job import JobKey
from steppe.state.table import K, Table
from steppe.state.transaction import Change

# A longer prefix is watched by its start. Each length in use costs every write one lookup.
_LONGEST_PREFIX = 128


class Grouping(NamedTuple):
    """A way to divide a table's records into groups. With nothing set, all are in one."""

    by_key: bool = False
    fields: tuple[str, ...] = ()
    prefix_length: int = 0  # if set, only so many characters of the last field count

    def groups_of(self, changes: Sequence[Change]) -> set[Hashable]:
        """The groups in which the changed records were, or now are."""
        if self.by_key:
            return {each.key for each in changes}
        if not self.fields:
            return {()}
        records = [record for each in changes for record in (each.old, each.new) if record]
        columns: list[Iterable[Any]] = [map(attrgetter(each), records) for each in self.fields]
        if length := self.prefix_length:
            columns[-1] = [text[:length] for text in columns[-1]]
        return set(zip(*columns, strict=True))


class Selection(NamedTuple):
    """Some groups of one table's records."""

    table: Table[Any, Any]
    grouping: Grouping = Grouping()
    groups: tuple[Hashable, ...] = ((),)

    def where(self, **fields: Hashable) -> "Selection":
        """Only the records that have these values."""
        return self._narrowed(tuple(fields), [tuple(fields.values())])

    def where_given(self, **fields: str) -> "Selection":
        """Like `where`, for parameters that are empty if the caller left them out."""
        return self.where(**{name: value for name, value in fields.items() if value})

    def among(self, field: str, values: Iterable[Hashable]) -> "Selection":
        """Only the records that have one of the values."""
        return self._narrowed((field,), [(each,) for each in values])

    def starting(self, field: str, prefix: str) -> "Selection":
        """Only the records in which the field begins with the prefix."""
        if not (prefix := prefix[:_LONGEST_PREFIX]):
            return self
        grouping = Grouping(fields=(*self.grouping.fields, field), prefix_length=len(prefix))
        return Selection(self.table, grouping, tuple((*each, prefix) for each in self._values))

    def _narrowed(self, fields: tuple[str, ...], values: list[tuple[Hashable, ...]]) -> "Selection":
        grouping = self.grouping._replace(fields=fields + self.grouping.fields)
        groups = tuple(added + each for added in values for each in self._values)
        return Selection(self.table, grouping, groups)

    @property
    def _values(self) -> tuple[Any, ...]:
        assert not self.grouping.by_key, "one record cannot be narrowed"
        return self.groups


def one_record(table: Table[K, Any], key: K) -> Selection:
    return Selection(table, Grouping(by_key=True), (key,))


def records_of_job(table: Table[Any, Any], key: JobKey) -> Selection:
    return Selection(table).where(namespace=key[0], job_id=key[1])
