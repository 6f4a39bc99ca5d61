"""The answers that this node watches on the servers. They are kept while no server is heard."""

import contextlib
from collections.abc import Collection, Iterator

from steppe.client.waiting import Changes
from steppe.protocol.lookups import Found, Lookup, Watch


class Lookups:
    def __init__(self) -> None:
        self._interests: dict[Lookup, dict[Interest, None]] = {}
        self._answers: dict[Lookup, Found] = {}
        self._unsent: dict[Lookup, None] = {}  # those that were added or dropped
        self._changes = Changes()

    def start_over(self) -> None:
        """A new session knows of none."""
        self._unsent = dict.fromkeys(self._interests)

    async def next_change(self) -> Watch:
        await self._changes.until(lambda: self._unsent)
        unsent, self._unsent = self._unsent, {}
        return Watch(
            begin=tuple(each for each in unsent if each in self._interests),
            end=tuple(each for each in unsent if each not in self._interests),
        )

    @contextlib.contextmanager
    def interest(self) -> Iterator["Interest"]:
        interest = Interest(self)
        try:
            yield interest
        finally:
            interest.watch(())

    def answer(self, lookup: Lookup) -> Found | None:
        """None until a server has answered."""
        return self._answers.get(lookup)

    def take(self, found: Found) -> None:
        if found.lookup in self._interests and found != self._answers.get(found.lookup):
            self._answers[found.lookup] = found
            for interest in self._interests[found.lookup]:
                interest.changes.announce()

    def _add(self, lookup: Lookup, interest: "Interest") -> None:
        if lookup not in self._interests:
            self._note(lookup)
        self._interests.setdefault(lookup, {})[interest] = None

    def _remove(self, lookup: Lookup, interest: "Interest") -> None:
        del self._interests[lookup][interest]
        if not self._interests[lookup]:
            del self._interests[lookup]
            self._answers.pop(lookup, None)
            self._note(lookup)

    def _note(self, lookup: Lookup) -> None:
        self._unsent[lookup] = None
        self._changes.announce()


class Interest:
    """One reader's lookups. `changes` announces each new answer to one of them."""

    def __init__(self, lookups: Lookups) -> None:
        self._lookups = lookups
        self._watched: dict[Lookup, None] = {}
        self.changes = Changes()

    def watch(self, wanted: Collection[Lookup]) -> None:
        """In place of those that it watched before."""
        before, self._watched = self._watched, dict.fromkeys(wanted)
        for lookup in self._watched:
            if lookup not in before:
                self._lookups._add(lookup, self)
        for lookup in before:
            if lookup not in self._watched:
                self._lookups._remove(lookup, self)
