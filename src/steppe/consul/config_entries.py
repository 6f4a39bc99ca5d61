"""Writes a gateway's configuration entry to Consul. Every instance of the gateway does so."""

from steppe.consul.api import ConsulApi
from steppe.consul.services import Document
from steppe.model.errors import Unavailable
from steppe.model.record import Record
from steppe.model.time import Instant

_SUBMITTED = "steppe-job-submitted"


class _StoredEntry(Record, frozen=True, kw_only=True):
    meta: dict[str, str] | None = None
    modify_index: int = 0

    @property
    def submitted(self) -> Instant:
        text = (self.meta or {}).get(_SUBMITTED, "")
        return int(text) if text.isdecimal() else 0


async def write_config_entry(api: ConsulApi, entry: Document, submitted: Instant) -> None:
    """Write the entry unless a newer job has, so that an old instance cannot undo an update."""
    kind, name = entry["Kind"], entry["Name"]
    try:
        while (stored := await _read(api, kind, name)).submitted <= submitted:
            body = entry | {"Meta": {_SUBMITTED: str(submitted)}}
            reply = await api.request(
                "PUT", "config", body, query={"cas": f"{stored.modify_index}"}
            )
            if reply.read(bool):
                return
    except Unavailable as error:
        raise Unavailable(f'cannot write the {kind} entry "{name}": {error}') from None


async def _read(api: ConsulApi, kind: str, name: str) -> _StoredEntry:
    reply = await api.request("GET", f"config/{kind}/{name}", may_be_absent=True)
    return reply.read(_StoredEntry) if reply.is_found else _StoredEntry()
