"""The audit log: one line of JSON before each audited request, and one after it."""

import asyncio
import logging
import os
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, TypeAlias

import msgspec

from steppe.auth.permissions import matches
from steppe.auth.settings import AuditFilter, AuditSettings, AuditSink
from steppe.model.errors import Unavailable
from steppe.model.time import parse_duration

log = logging.getLogger(__name__)

Stage: TypeAlias = Literal["OperationReceived", "OperationComplete"]


class AuditAuth(msgspec.Struct, frozen=True, kw_only=True):
    """Who made an audited request."""

    accessor_id: str
    name: str
    policies: list[str]


class AuditOperation(msgspec.Struct, frozen=True, kw_only=True):
    """What was requested. The query and body may hold secrets, so only `subject` draws on them."""

    id: str
    operation: str
    endpoint: str
    namespace: str
    subject: dict[str, str]
    remote_address: str
    agent: str


class AuditLog:
    """Appends entries to the audit file from a thread of its own, and rotates the file."""

    def __init__(self, settings: AuditSettings, data_dir: Path) -> None:
        """Raises Unavailable if the file cannot be written."""
        self._sink = next(iter(settings.sink.values()), AuditSink())
        self._filters = list(settings.filter.values())
        self._path = Path(self._sink.path or data_dir / "audit" / "audit.log").absolute()
        self._started = time.time_ns()
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="audit")
        try:
            self._append(b"")
        except OSError as error:
            raise Unavailable(f"cannot write the audit log {self._path}: {error}") from None

    async def record(
        self, stage: Stage, auth: AuditAuth, request: AuditOperation, status: int = 0
    ) -> None:
        """Write an entry. If delivery is enforced, a lost first stage raises Unavailable."""
        if any(_excludes(each, stage, request) for each in self._filters):
            return
        now = datetime.now(UTC)
        payload: dict[str, object] = {
            "stage": stage,
            "timestamp": now,
            "version": 1,
            "auth": auth,
            "request": request,
        }
        if status:
            payload["response"] = {"status_code": status}
        line = msgspec.json.encode({"created_at": now, "event_type": "audit", "payload": payload})
        # Shielded, or a caller could keep its change out of the log by hanging up.
        written = asyncio.wrap_future(self._writer.submit(self._try_append, line + b"\n"))
        needed = stage == "OperationReceived" and self._sink.delivery_guarantee == "enforced"
        if not await asyncio.shield(written) and needed:
            raise Unavailable("the audit log cannot be written, so nothing may be changed")

    def _try_append(self, line: bytes) -> bool:
        try:
            self._rotate(len(line))
            self._append(line)
        except OSError as error:
            log.error("cannot write the audit log %s: %s", self._path, error)
            return False
        return True

    def _append(self, line: bytes) -> None:
        """Opens the file each time, so that another program may move it away."""
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        flags, mode = os.O_WRONLY | os.O_APPEND | os.O_CREAT, int(self._sink.mode, 8)
        with os.fdopen(os.open(self._path, flags, mode), "wb") as file:
            file.write(line)
            file.flush()
            if self._sink.delivery_guarantee == "enforced" and self._path.is_file():
                os.fdatasync(file.fileno())

    def _rotate(self, adding: int) -> None:
        sink, path, now = self._sink, self._path, time.time_ns()
        size = path.stat().st_size if path.is_file() else 0
        is_old = 0 < parse_duration(sink.rotate_duration) <= now - self._started
        if not size:
            self._started = now
        elif is_old or 0 < sink.rotate_bytes < size + adding:
            path.rename(path.with_stem(f"{path.stem}-{now}"))
            self._started = now
            if sink.rotate_max_files:
                earlier = sorted(path.parent.glob(f"{path.stem}-{'[0-9]' * 19}{path.suffix}"))
                for each in earlier[: -sink.rotate_max_files]:
                    each.unlink()


def _excludes(rule: AuditFilter, stage: Stage, request: AuditOperation) -> bool:
    lists = rule.endpoints, rule.stages, rule.operations
    values = request.endpoint, stage, request.operation
    return all(
        any(matches(pattern, value) for pattern in patterns)
        for patterns, value in zip(lists, values, strict=True)
    )
