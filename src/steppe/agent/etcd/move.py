"""A single server's move from SQLite to an etcd of its own, when a second server wants to join."""

import logging
import shutil
from collections.abc import Callable
from typing import NoReturn

from steppe.agent import data_dir, state_move
from steppe.agent.addresses import is_own_address
from steppe.agent.config import AgentConfig
from steppe.agent.etcd.files import EtcdFiles
from steppe.agent.etcd.member import LocalMember, addresses_of
from steppe.agent.etcd.process import find_etcd
from steppe.agent.listener import bind
from steppe.base.concurrency import first
from steppe.model.enrolment import EtcdRole
from steppe.model.errors import Conflict, SteppeError, Unavailable
from steppe.state.etcd.gateway import connected
from steppe.state.etcd.member import ServerMember

log = logging.getLogger(__name__)

_START_SECONDS = 60


class EtcdOnDemand:
    """Stands in for `EtcdVoters` while the state is in SQLite."""

    def __init__(self, config: AgentConfig, restart: Callable[[str], None], failure: str) -> None:
        self._config, self._restart, self._failure = config, restart, failure
        self._is_moving = False

    def access(self) -> NoReturn:
        """Begin the move. No other server gets the keys before it is over."""
        if failure := self._failure:
            self._failure = ""  # the next join tries again
            raise Conflict(f"server {self._config.name} could not move to etcd: {failure}")
        if not self._is_moving:
            try:
                check_machine(self._config)
            except SteppeError as error:
                raise Conflict(f"on server {self._config.name}: {error}") from None
            EtcdFiles(self._config.data_dir).begin_move(addresses_of(self._config).client_url)
            self._is_moving = True
            self._restart("a second server is joining, so the state moves to etcd")
        raise Unavailable("the state is moving to etcd")

    def role_of(self, server: ServerMember) -> EtcdRole:
        return "voter"


def check_machine(config: AgentConfig) -> None:
    """Raise SteppeError if this machine could not run a member."""
    find_etcd()
    own = addresses_of(config)
    for address in own.peer, own.client:
        if is_own_address(address.host):
            bind(address, "etcd").close()


async def finish_move(config: AgentConfig) -> str:
    """Make the move if it is due. If it fails, the state stays in SQLite, and this says why."""
    files = EtcdFiles(config.data_dir)
    if not files.move_mark.exists():
        return ""
    if (config.data_dir / data_dir.DATABASE).exists():
        try:
            await _move(config, files)
        except SteppeError as error:
            if (config.data_dir / data_dir.DATABASE).exists():
                log.error("the state stays in SQLite: %s", error)
                shutil.rmtree(files.directory)
                return str(error)
    files.move_mark.unlink()
    return ""


async def _move(config: AgentConfig, files: EtcdFiles) -> None:
    if not (access := files.access()):
        raise Unavailable("the move was cut short")
    shutil.rmtree(files.data, ignore_errors=True)  # of a try that was cut short
    member = LocalMember(config, access)

    async def upload() -> None:
        async with connected(member.settings) as gateway:
            await gateway.call("kv/range", {"key": b"/"}, seconds=_START_SECONDS)
        index = await state_move.to_etcd(config.data_dir, member.settings)
        log.info("the state has moved to etcd, at index %d", index)

    await first(upload(), member.run_etcd(None))
