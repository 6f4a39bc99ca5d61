"""Copying a whole state into etcd or out of it, while no server runs."""

from steppe.model.errors import Conflict, NotFound
from steppe.model.release import FORMAT
from steppe.state.entries import ends_commit
from steppe.state.etcd.gateway import connected
from steppe.state.etcd.keys import EtcdKeys
from steppe.state.etcd.layout import ALIVE, HEAD, parse_head
from steppe.state.etcd.log import EtcdJournal
from steppe.state.etcd.reader import LogReader
from steppe.state.etcd.sealing import Sealer
from steppe.state.etcd.settings import EtcdSettings
from steppe.state.etcd.term import Term
from steppe.state.journal import JournalEntry, NotLeader


async def upload(settings: EtcdSettings, key: bytes, entries: list[JournalEntry]) -> None:
    """Store the entries as the first batch of a new cluster."""
    taken = Conflict(
        f'etcd already holds a cluster under "{settings.prefix}": choose another prefix, '
        f'or delete the keys that begin with "{settings.prefix.rstrip("/")}/@"'
    )
    async with connected(settings) as gateway:
        keys = EtcdKeys(gateway, settings.prefix)
        head = (await keys.read(HEAD)).items.get(HEAD)
        if head and parse_head(head.value).position.sequence:
            raise taken
        await _check_stopped(keys)
        journal = EtcdJournal(keys, Sealer(key), lambda: None)
        await journal.open()
        if journal.position.sequence:
            raise taken
        journal.term, journal.format = Term(keys, 0), FORMAT
        try:
            await journal.append(sorted(entries, key=ends_commit))
        except NotLeader:
            raise taken from None


async def download(settings: EtcdSettings, key: bytes) -> list[JournalEntry]:
    async with connected(settings) as gateway:
        reader = await LogReader.now(EtcdKeys(gateway, settings.prefix), Sealer(key))
        if not reader.position.sequence:
            raise NotFound(f'etcd holds no cluster under "{settings.prefix}"')
        await _check_stopped(reader.keys, reader.revision)
        return await reader.everything()


async def _check_stopped(keys: EtcdKeys, revision: int = 0) -> None:
    if alive := (await keys.read(ALIVE, revision=revision)).items:
        names = ", ".join(name.removeprefix(ALIVE) for name in alive)
        raise Conflict(f"these servers are running on etcd, and must be stopped first: {names}")
