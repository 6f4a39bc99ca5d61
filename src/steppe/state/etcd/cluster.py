"""One server among several: it follows the log, stands for election, leads and steps down."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from functools import partial
from typing import Any, NoReturn, TypeAlias

from steppe.base.loops import retry_forever
from steppe.base.waiting import Changes
from steppe.model.errors import Unavailable
from steppe.model.release import incompatibility
from steppe.state.etcd.gateway import PATIENCE_SECONDS, Denied, EtcdError, Gateway, connected
from steppe.state.etcd.keys import Keys
from steppe.state.etcd.layout import HEAD, SERVERS
from steppe.state.etcd.lease import Lease
from steppe.state.etcd.log import EtcdJournal
from steppe.state.etcd.member import Member
from steppe.state.etcd.roll import Roll
from steppe.state.etcd.sealing import Sealer
from steppe.state.etcd.settings import EtcdSettings
from steppe.state.etcd.term import Term
from steppe.state.etcd.upkeep import keep_bounded
from steppe.state.journal import UnusableJournal
from steppe.state.store import Store

log = logging.getLogger(__name__)

Lead: TypeAlias = Callable[[], Coroutine[Any, Any, object]]

_POLL_SECONDS = 1  # in case a watch says nothing
_PAUSE_SECONDS = 0.1
_ROLL, _LOG, _ELECTION = "roll", "log", "election"


@contextlib.asynccontextmanager
async def joined(settings: EtcdSettings, key: bytes, me: Member) -> AsyncIterator["Cluster"]:
    """Waits for as long as etcd is out of reach. Leaving hands the lead on at once."""
    async with connected(settings) as gateway:
        cluster = Cluster(settings, gateway, key, me)
        async with cluster.membership():
            yield cluster


class Cluster:
    def __init__(self, settings: EtcdSettings, gateway: Gateway, key: bytes, me: Member) -> None:
        self.me, self._settings = me, settings
        self._keys, sealer = Keys(gateway, settings.prefix), Sealer(key)
        self._changed, self._moved = Changes(), Changes()  # leader or members; the log
        self.journal = EtcdJournal(self._keys, sealer, self._moved.announce)
        self._lease = Lease(settings, gateway)
        self._roll = Roll(self._keys, sealer, self._lease, me)
        self._troubles: dict[str, str] = {}  # by activity
        self._roll_is_due, self._log_is_due = asyncio.Event(), asyncio.Event()
        self._head_is_due = asyncio.Event()
        self._askers: list[asyncio.Future[int]] = []
        self._has_resigned = False

    @property
    def is_leader(self) -> bool:
        return self.journal.term is not None

    @property
    def leader(self) -> Member | None:
        if self.is_leader:
            return self.me
        return None if _ROLL in self._troubles or self._roll.holds_lead else self._roll.leader

    @property
    def members(self) -> list[Member]:
        return self._roll.members

    @property
    def seconds_since_contact(self) -> float:
        return time.monotonic() - self._roll.called_at

    def why_not_leader(self) -> str:
        if leader := self.leader:
            return f"this server is not the leader: {leader.name} is"
        return f"No cluster leader: {next(iter(self._troubles.values()), 'one is being elected')}"

    async def wait_for(self, ready: Callable[[], object]) -> None:
        """Wait until `ready()`, asking again on each change of leader, role or members."""
        await self._changed.until(ready)

    async def confirm(self) -> None:
        """Return once this server's store holds every write acknowledged before the call."""
        asker: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._askers.append(asker)
        self._head_is_due.set()
        try:
            async with asyncio.timeout(2 * PATIENCE_SECONDS):
                sequence = await asker
                if self.journal.position.sequence < sequence:
                    self._log_is_due.set()
                    await self._moved.until(lambda: self.journal.position.sequence >= sequence)
        except TimeoutError:
            cause = next(iter(self._troubles.values()), "it is still reading the log in etcd")
            raise Unavailable(f"this server may be behind the others: {cause}") from None

    async def forget(self, name: str) -> None:
        await self._roll.forget(name)
        self._roll_is_due.set()

    async def resign(self) -> None:
        """Hand on the lead, and only follow from now on."""
        self._has_resigned = True
        if term := self.journal.term:
            term.end("this server is stopping")
            with contextlib.suppress(TimeoutError):  # then its lease runs out
                async with asyncio.timeout(_POLL_SECONDS):
                    await self.wait_for(lambda: not (self.is_leader or self._roll.holds_lead))

    @contextlib.asynccontextmanager
    async def membership(self) -> AsyncIterator[None]:
        keeper = asyncio.create_task(self._lease.keep())
        try:
            await self._join()
            yield
        finally:
            keeper.cancel()
            if self._lease.id:
                await self._lease.revoke(self._lease.id)

    async def run(self, store: Store, lead: Lead) -> NoReturn:
        """Keep `store` current. `lead` runs for each term that this server wins."""
        store.refuse_writes(self.why_not_leader)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keys.watch(SERVERS, self._roll_is_due.set))
            tasks.create_task(self._keep_calling_roll())
            tasks.create_task(self._keep_reading_head())
            while True:
                await self._lead(store, lead, await self._follow(store))

    async def _join(self) -> None:
        """The key is checked before anything is written."""
        while True:
            try:
                await self.journal.open()
                await self._check_releases()
                return await self._enrol()
            except Denied as error:
                raise UnusableJournal(str(error)) from None
            except EtcdError as error:
                log.warning("waiting for etcd: %s", error)
                await asyncio.sleep(_POLL_SECONDS)

    async def _check_releases(self) -> None:
        await self._roll.call()
        for other in self.members:
            is_running = other.is_alive and other.name != self.me.name
            if is_running and (reason := incompatibility(other.release)):
                raise UnusableJournal(f"cannot join server {other.name}: {reason}")

    async def _enrol(self) -> None:
        await self._roll.enrol(patience=self._settings.lease_seconds + 2)

    async def _keep_calling_roll(self) -> NoReturn:
        while True:
            self._roll_is_due.clear()
            with self._noting(_ROLL):
                await self._roll.call()
            self._check_term()
            self._changed.announce()
            if not (self._roll.is_enrolled or _ROLL in self._troubles):
                with self._noting(_ELECTION):
                    await self._enrol()
                self._changed.announce()
            self._log_is_due.set()
            await _wait(self._roll_is_due)

    def _check_term(self) -> None:
        if not (term := self.journal.term):
            return
        if self._roll.shows_end_of(term.number):
            term.end("the leader's lease ran out")
        elif _ROLL in self._troubles and self.seconds_since_contact > self._settings.lease_seconds:
            term.end(self._troubles[_ROLL])

    async def _keep_reading_head(self) -> NoReturn:
        """One read answers all who asked before it began."""
        while True:
            await self._head_is_due.wait()
            self._head_is_due.clear()
            askers, self._askers = self._askers, []
            try:
                sequence = (await self.journal.read()).position.sequence
            except EtcdError as error:
                askers, self._askers = askers + self._askers, []
                for asker in (each for each in askers if not each.done()):
                    asker.set_exception(Unavailable(str(error)))
            else:
                for asker in (each for each in askers if not each.done()):
                    asker.set_result(sequence)

    async def _follow(self, store: Store) -> Term:
        """Until this server is elected, and has all that its forerunner wrote."""
        async with asyncio.TaskGroup() as tasks:
            watch = tasks.create_task(self._keys.watch(HEAD, self._log_is_due.set))
            while not (number := await self._catch_up_and_stand(store)):
                await _wait(self._log_is_due)
            watch.cancel()
        return Term(self._keys, number)

    async def _catch_up_and_stand(self, store: Store) -> int:
        self._log_is_due.clear()
        with self._noting(_LOG):
            await self.journal.feed(store)
        if _LOG in self._troubles or not self._roll.is_enrolled:
            return 0
        with self._noting(_ELECTION):
            if self._has_resigned:
                if self._roll.holds_lead:
                    await self._roll.give_up_lead()
            elif number := await self._roll.campaign():
                await self.journal.feed(store)
                return 0 if self._has_resigned else number
        return 0

    async def _lead(self, store: Store, lead: Lead, term: Term) -> None:
        log.info("this server is now the leader")
        self.journal.term = term
        store.lead(self.journal.check_current)
        self._changed.announce()
        try:
            async with asyncio.TaskGroup() as tasks:
                trim = partial(keep_bounded, self.journal, term, compact=self._settings.compact)
                upkeep = retry_forever("etcd compaction", trim)
                duties = tasks.create_task(upkeep), tasks.create_task(lead())
                await term.ended.wait()
                for duty in duties:
                    duty.cancel()
        except* Unavailable as group:
            term.end(str(_first(group)))
        finally:
            self.journal.close()
            store.refuse_writes(self.why_not_leader)
            self._changed.announce()
        await self._step_down(store, term.why_ended)

    async def _step_down(self, store: Store, why: str) -> None:
        level = logging.INFO if self._has_resigned else logging.WARNING
        log.log(level, "this server is no longer the leader: %s", why)
        self._troubles[_ELECTION] = why
        self._roll_is_due.set()
        await store.step_down(self.why_not_leader)
        if not self._has_resigned:
            await asyncio.sleep(_PAUSE_SECONDS)  # a duty that fails at once must not spin

    @contextlib.contextmanager
    def _noting(self, activity: str) -> Iterator[None]:
        """etcd's troubles pass. Until they do, they are the answer to why nobody leads."""
        earlier = self._troubles.get(activity)
        try:
            yield
        except EtcdError as error:
            if not self._troubles:
                log.warning("%s", error)
            self._troubles[activity] = str(error)
        else:
            if earlier and self._troubles.pop(activity, None) and activity == _ROLL:
                log.info("etcd answers again")


async def _wait(due: asyncio.Event) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_POLL_SECONDS):
            await due.wait()


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
