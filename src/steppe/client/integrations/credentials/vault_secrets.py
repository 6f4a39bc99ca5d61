"""The Vault secrets that a task's templates read. All its templates and launches share them."""

import contextlib
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, NoReturn

from msgspec.structs import replace

from steppe.base.retry import Backoff
from steppe.base.waiting import Changes
from steppe.client.context.problems import OpenProblems
from steppe.client.context.task import TaskContext
from steppe.client.integrations.credentials import vault_token
from steppe.client.integrations.credentials.manager import manager_of
from steppe.client.integrations.credentials.renewal import new_backoff, until_due
from steppe.client.integrations.credentials.task_credentials import TaskCredentials
from steppe.model.errors import Unavailable
from steppe.model.time import SECOND, Instant
from steppe.model.vault import VaultAnswer, VaultQuery
from steppe.vault import secrets
from steppe.vault.api import VaultApi, VaultApiError
from steppe.vault.tokens import VaultToken

if TYPE_CHECKING:  # a node without templates never loads them
    from steppe.templates.rendering import Answers, Question

_NO_BLOCK = VaultAnswer(problem="the task has no vault block", is_final=True)
_CANNOT_REFRESH = "Cannot refresh a template's secret: "


class LeaseRenewer:
    """Fetches the secrets that one task's templates want, and renews their leases."""

    def __init__(self, ctx: TaskContext, credentials: TaskCredentials, api: VaultApi) -> None:
        self._ctx, self._credentials, self._api = ctx, credentials, api
        self._retries: dict[VaultQuery, tuple[Instant, Backoff]] = {}  # when to try each again
        self._open = OpenProblems(ctx, "Credentials", _CANNOT_REFRESH)

    async def run(self) -> NoReturn:
        ctx, credentials = self._ctx, self._credentials
        while True:
            await until_due(ctx, credentials, lambda: min(self._schedule().values(), default=None))
            for query, moment in self._schedule().items():
                if (token := credentials.contents.token) and moment <= ctx.alloc.now():
                    await self._refresh(query, token)

    def _wanted(self) -> frozenset[VaultQuery]:
        return frozenset().union(*self._credentials.wanted.values())

    def _schedule(self) -> dict[VaultQuery, Instant]:
        held, token = self._credentials.contents.secrets, self._credentials.contents.token
        if not token or token.has_expired(self._ctx.alloc.now()):
            return {}
        moments = dict.fromkeys(self._wanted() | self._retries.keys(), 0)
        moments |= {query: each.due_at for query, each in held.items()}
        return moments | {query: moment for query, (moment, _) in self._retries.items()}

    async def _refresh(self, query: VaultQuery, token: VaultToken) -> None:
        try:
            secret = await self._refreshed(query, token)
        except Unavailable as error:
            self._note_failure(query, token, error)
            return
        credentials, current = self._credentials, self._credentials.contents.token
        if secret and secret.term and current and current.secret != token.secret:
            secret = replace(secret, term=None, due_at=0)  # the token was replaced meanwhile
        if secret or query not in self._wanted():
            self._retries.pop(query, None)
            credentials.problems.pop(query, None)
        else:
            self._retry(query, "")
        others = {key: each for key, each in credentials.contents.secrets.items() if key != query}
        credentials.update(secrets=others | {query: secret} if secret else others)
        if not any(credentials.problems.values()):
            self._open.update(())

    async def _refreshed(self, query: VaultQuery, token: VaultToken) -> secrets.VaultSecret | None:
        """A lease is renewed even if no template reads it now: the task may be using it."""
        held, now = self._credentials.contents.secrets.get(query), self._ctx.alloc.now()
        if held and (kept := await secrets.renewed(self._api, token.request_auth, held, now)):
            return kept
        if query not in self._wanted():
            return None
        if held and held.term:
            self._ctx.note_replaced_lease(held.term.expires_at)
        return await secrets.fetch(self._api, token.request_auth, query, held, now)

    def _note_failure(self, query: VaultQuery, token: VaultToken, error: Unavailable) -> None:
        """Schedule a retry. A first failure is reported by the template, which can redact it."""
        ctx, credentials = self._ctx, self._credentials
        self._retry(query, str(error))
        if isinstance(error, VaultApiError) and error.blames_token:
            vault_token.mark_expired(credentials, token, ctx.alloc.now())
        elif query in credentials.contents.secrets:
            cause = (
                f"Vault answered {error.status}" if isinstance(error, VaultApiError) else str(error)
            )
            self._open.update([_CANNOT_REFRESH + cause])
        credentials.changes.announce()

    def _retry(self, query: VaultQuery, problem: str) -> None:
        backoff = self._retries[query][1] if query in self._retries else new_backoff()
        self._retries[query] = self._ctx.alloc.now() + int(backoff.next() * SECOND), backoff
        self._credentials.problems[query] = problem


class VaultSource:
    """Answers one template's questions."""

    def __init__(self, ctx: TaskContext, credentials: TaskCredentials | None) -> None:
        self._ctx, self._credentials = ctx, credentials
        self._opened_at = ctx.alloc.now()
        self._watched: frozenset[VaultQuery] = frozenset()
        self._given: Answers = {}

    async def answers_to(self, questions: Collection["Question"]) -> "Answers":
        watched = frozenset(each for each in questions if isinstance(each, VaultQuery))
        if self._credentials and watched != self._watched:
            self._credentials.wanted[self] = watched
            self._credentials.changes.announce()
        self._watched = watched
        self._given = self._known()
        return self._given

    async def until_changed(self) -> None:
        changes = self._credentials.changes if self._credentials else Changes()
        await changes.until(lambda: self._known() != self._given)

    def _known(self) -> "Answers":
        answers = ((query, self._answer(query)) for query in self._watched)
        return {query: answer for query, answer in answers if answer}

    def _answer(self, query: VaultQuery) -> VaultAnswer | None:
        if not (credentials := self._credentials):
            return _NO_BLOCK
        problem = credentials.problems.get(query)
        if not (secret := credentials.contents.secrets.get(query)):
            return None if problem is None else VaultAnswer(problem=problem)
        # Compare with the time of opening: with a slow Vault, some secret is always due by now.
        is_stale = not secret.term and secret.due_at <= self._opened_at
        if is_stale and problem is None and self._ctx.record.stage == "starting":
            return None  # wait for the new one, or the task would be restarted at once
        return VaultAnswer(secret.body, secret.version)


@contextlib.contextmanager
def vault_source(ctx: TaskContext) -> Iterator[VaultSource]:
    alloc = ctx.alloc
    credentials = manager_of(ctx).credentials(alloc.id, ctx.name) if ctx.task.vault else None
    source = VaultSource(ctx, credentials)
    try:
        yield source
    finally:
        if credentials:
            credentials.wanted.pop(source, None)
