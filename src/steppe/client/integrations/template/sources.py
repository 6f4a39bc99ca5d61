"""Where the answers to a template's questions come from."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Collection, Iterator, Sequence
from typing import Protocol

from msgspec.structs import replace

from steppe.client.context.task import TaskContext
from steppe.client.integrations.consul.connection import ConsulConnection
from steppe.client.integrations.consul.token import consul_token
from steppe.client.integrations.credentials.vault_secrets import vault_source
from steppe.client.integrations.template.files import TaskFiles
from steppe.client.node.subscriptions import Subscription, Subscriptions
from steppe.consul.watches import ConsulWatches
from steppe.model.consul import ConsulAnswer, ConsulQuery
from steppe.model.errors import SteppeError
from steppe.protocol.lookups import Lookup, OfVariables
from steppe.templates.rendering import MAX_BYTES, Answers, Question, ReadFile

_FILE_POLL_SECONDS = 2
_NO_CONSUL = ConsulAnswer(None, "the node's fingerprint.denylist keeps it from using Consul")


class DataSource(Protocol):
    """Answers one template's questions of its own kind, and ignores the others."""

    async def answers_to(self, questions: Collection[Question]) -> Answers:
        """Watch these from now on, in place of any others, and give the answers known so far."""

    async def until_changed(self) -> None:
        """Wait until `answers_to` would give other answers than it last did."""


@contextlib.contextmanager
def open_sources(ctx: TaskContext, files: TaskFiles) -> Iterator[Sequence[DataSource]]:
    subscriptions, link = ctx.alloc.node.subscriptions, ctx.alloc.node.find(ConsulConnection)
    with (
        subscriptions.subscription() as subscription,
        contextlib.closing(_Consul(link.watches if link else None, consul_token(ctx))) as consul,
        vault_source(ctx) as vault,
    ):
        yield _Servers(ctx, subscriptions, subscription), consul, vault, _Files(files)


class _Servers:
    def __init__(
        self, ctx: TaskContext, subscriptions: Subscriptions, subscription: Subscription
    ) -> None:
        self._ctx, self._subscriptions, self._subscription = ctx, subscriptions, subscription
        self._watched: dict[Lookup, Lookup] = {}  # as the template asks, and as the node does
        self._given: Answers = {}

    async def answers_to(self, questions: Collection[Question]) -> Answers:
        self._watched = {each: self._signed(each) for each in questions if isinstance(each, Lookup)}
        self._subscription.watch(self._watched.values())
        self._given = self._known()
        return self._given

    async def until_changed(self) -> None:
        await self._subscription.changes.until(lambda: self._known() != self._given)

    def _known(self) -> Answers:
        answers = (
            (each, self._subscriptions.answer(signed)) for each, signed in self._watched.items()
        )
        return {each: found for each, found in answers if found}

    def _signed(self, lookup: Lookup) -> Lookup:
        if not isinstance(lookup, OfVariables):
            return lookup
        return replace(lookup, alloc_id=self._ctx.alloc.id, task=self._ctx.name)


class _Consul:
    def __init__(self, watches: ConsulWatches | None, token: str) -> None:
        self._token = token
        self._watches, self._changed = watches, asyncio.Event()
        self._watched: set[ConsulQuery] = set()
        self._given: Answers = {}

    async def answers_to(self, questions: Collection[Question]) -> Answers:
        self._watch({each for each in questions if isinstance(each, ConsulQuery)})
        self._given = self._known()
        return self._given

    async def until_changed(self) -> None:
        while self._known() == self._given:
            self._changed.clear()
            await self._changed.wait()

    def close(self) -> None:
        self._watch(set())

    def _watch(self, queries: set[ConsulQuery]) -> None:
        if self._watches and queries != self._watched:
            self._watches.watch(self._changed, set(map(self._signed, queries)))
        self._watched = queries

    def _known(self) -> Answers:
        if not self._watches:
            return dict.fromkeys(self._watched, _NO_CONSUL)
        answers = ((each, self._watches.answer(self._signed(each))) for each in self._watched)
        return {each: found for each, found in answers if found}

    def _signed(self, query: ConsulQuery) -> ConsulQuery:
        return dataclasses.replace(query, token=self._token)


class _Files:
    def __init__(self, files: TaskFiles) -> None:
        self._files = files
        self._watched: list[ReadFile] = []
        self._given: Answers = {}

    async def answers_to(self, questions: Collection[Question]) -> Answers:
        self._watched = [each for each in questions if isinstance(each, ReadFile)]
        self._given = await asyncio.to_thread(self._read) if self._watched else {}
        return self._given

    async def until_changed(self) -> None:
        if not self._watched:
            await asyncio.Event().wait()
        while True:
            await asyncio.sleep(_FILE_POLL_SECONDS)
            if await asyncio.to_thread(self._read) != self._given:
                return

    def _read(self) -> Answers:
        answers: dict[Question, object] = {}
        room = MAX_BYTES
        for question in self._watched:
            try:
                data = self._files.read(question.path) if room >= 0 else b""
            except SteppeError as error:
                answers[question] = str(error)
            else:
                room -= len(data)
                too_much = f"a template may read at most {MAX_BYTES >> 20} MiB of files"
                answers[question] = data if room >= 0 else too_much
        return answers
