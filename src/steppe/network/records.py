"""On-disk records of each allocation's network, written before it is created."""

from pathlib import Path
from typing import Any

import msgspec

from steppe.model import versioned
from steppe.model.errors import Unavailable
from steppe.model.network import NetworkStatus
from steppe.network.cni import CniRequest
from steppe.network.iptables import IptablesRule
from steppe.supervisor import durable


class CniAttachment(msgspec.Struct, frozen=True, kw_only=True):
    """How far a namespace has been taken through a network's CNI plugins."""

    request: CniRequest
    added: int = 0  # how many of the plugins have finished; the next may have begun
    result: dict[str, Any] = {}  # of the last of those
    status: NetworkStatus | None = None  # None until every plugin has finished
    rules: tuple[IptablesRule, ...] = ()


class NetworkRecord(versioned.Versioned, frozen=True, kw_only=True):
    alloc_id: str
    maker: str = ""  # the driver that makes the namespace, if one does
    path: str = ""  # of the namespace; empty until it is ready for tasks
    holder: str = ""
    inode: int = 0  # tells the namespace from a later one at the same path
    attachment: CniAttachment | None = None


class NetworkRecords:
    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def ids(self) -> list[str]:
        return sorted(file.stem for file in self._directory.glob("*.json"))

    def get(self, alloc_id: str) -> NetworkRecord | None:
        file = self._file(alloc_id)
        try:
            return versioned.decode(msgspec.json.decode, file.read_bytes(), NetworkRecord, file)
        except FileNotFoundError:
            return None
        except msgspec.DecodeError as error:
            raise Unavailable(f"{file} is damaged ({error}): delete it") from error

    def save(self, record: NetworkRecord) -> NetworkRecord:
        durable.write(self._file(record.alloc_id), msgspec.json.encode(record))
        return record

    def delete(self, alloc_id: str) -> None:
        self._file(alloc_id).unlink(missing_ok=True)

    def _file(self, alloc_id: str) -> Path:
        return self._directory / f"{alloc_id}.json"
