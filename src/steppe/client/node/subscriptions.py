"""Lookups that this node subscribes to on the servers. Answers are kept through an outage."""

import contextlib
from collections.abc import Collection, Iterator

from steppe.base.waiting import Changes
from steppe.protocol.lookups import Found, Lookup, Watch


class Subscriptions:
    """All lookups that anything on the node subscribes to, with their latest answers."""

    def __init__(self) -> None:
        self._subscribers: dict[Lookup, dict[Subscription, None]] = {}
        self._answers: dict[Lookup, Found] = {}
        self._unsent: dict[Lookup, None] = {}  # those that were added or dropped
        self._changes = Changes()

    def start_over(self) -> None:
        """Send every lookup again: a new session knows of none."""
        self._unsent = dict.fromkeys(self._subscribers)

    async def next_change(self) -> Watch:
        await self._changes.until(lambda: self._unsent)
        unsent, self._unsent = self._unsent, {}
        return Watch(
            begin=tuple(each for each in unsent if each in self._subscribers),
            end=tuple(each for each in unsent if each not in self._subscribers),
        )

    @contextlib.contextmanager
    def subscription(self) -> Iterator["Subscription"]:
        subscription = Subscription(self)
        try:
            yield subscription
        finally:
            subscription.watch(())

    def answer(self, lookup: Lookup) -> Found | None:
        """None until a server has answered."""
        return self._answers.get(lookup)

    def take(self, found: Found) -> None:
        if found.lookup in self._subscribers and found != self._answers.get(found.lookup):
            self._answers[found.lookup] = found
            for subscription in self._subscribers[found.lookup]:
                subscription.changes.announce()

    def _add(self, lookup: Lookup, subscription: "Subscription") -> None:
        if lookup not in self._subscribers:
            self._note(lookup)
        self._subscribers.setdefault(lookup, {})[subscription] = None

    def _remove(self, lookup: Lookup, subscription: "Subscription") -> None:
        del self._subscribers[lookup][subscription]
        if not self._subscribers[lookup]:
            del self._subscribers[lookup]
            self._answers.pop(lookup, None)
            self._note(lookup)

    def _note(self, lookup: Lookup) -> None:
        self._unsent[lookup] = None
        self._changes.announce()


class Subscription:
    """One reader's lookups. `changes` announces each new answer to one of them."""

    def __init__(self, subscriptions: Subscriptions) -> None:
        self._subscriptions = subscriptions
        self._watched: dict[Lookup, None] = {}
        self.changes = Changes()

    def watch(self, wanted: Collection[Lookup]) -> None:
        """Subscribe to these lookups, in place of the earlier ones."""
        before, self._watched = self._watched, dict.fromkeys(wanted)
        for lookup in self._watched:
            if lookup not in before:
                self._subscriptions._add(lookup, self)
        for lookup in before:
            if lookup not in self._watched:
                self._subscriptions._remove(lookup, self)
