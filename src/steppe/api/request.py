"""The request object that handlers and guards receive."""

import asyncio
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from aiohttp import web
from yarl import URL

from steppe.api.bodies import SMALL_BODY_BYTES, RequestBody, json_object
from steppe.api.context import ApiContext
from steppe.auth.caller import OWNER, UNAUTHENTICATED, UNRESTRICTED, Caller
from steppe.auth.permissions import Permissions
from steppe.jobspec import wire
from steppe.model.cluster import DEFAULT_NAMESPACE
from steppe.model.errors import Invalid
from steppe.model.job import JobKey
from steppe.model.record import Record
from steppe.model.time import MINUTE, SECOND, parse_duration
from steppe.state.tables import State
from steppe.state.transaction import Transaction

if TYPE_CHECKING:
    from steppe.server.server import Server

T = TypeVar("T")
R = TypeVar("R", bound=Record)
Word = TypeVar("Word", bound=str)

DEFAULT_WAIT = 5 * MINUTE
MAX_WAIT = 10 * MINUTE

_NO_QUERY = URL().query
_INTEGER = re.compile(r"[+-]?[0-9]{1,20}")
_FLAGS = {"": True, "1": True, "t": True, "true": True, "0": False, "f": False, "false": False}


class NeedsServer(Exception):
    """Raised when only a server, or only the leader, can answer. The request is then forwarded."""


class ApiRequest:
    """One API request: its caller, the agent's context, and typed access to its parameters.

    A malformed parameter or body raises Invalid, with a message that names it.
    """

    __slots__ = (
        "_body", "audit_details", "caller", "context", "http", "is_from_owner", "path", "query",
        "started_response",
    )  # fmt: skip

    def __init__(self, http: web.BaseRequest, context: ApiContext, path: dict[str, str]) -> None:
        self.http, self.context = http, context
        self.query = http.query if "?" in http.raw_path else _NO_QUERY
        self.path = path  # the values of the route's {names}
        self.caller: Caller = UNAUTHENTICATED
        self.is_from_owner = False
        self.started_response: web.StreamResponse | None = None  # once its headers are sent
        self.audit_details: dict[str, str] = {}  # names that are not in the path
        self._body: RequestBody | None = None

    @property
    def needs_token(self) -> bool:
        """Whether the caller has only the rights of its token, or of the anonymous policy."""
        return self.caller is not OWNER and self.caller is not UNRESTRICTED

    @property
    def may(self) -> Permissions:
        """The caller's permissions."""
        return self.caller.may

    @property
    def server(self) -> "Server":
        """This agent's server. On an agent that has none, using it forwards the request."""
        if self.context.server is None:
            raise NeedsServer
        return self.context.server

    @property
    def state(self) -> State:
        return self.server.state

    async def transact(self, work: Callable[[Transaction], T]) -> tuple[T, int]:
        """Run `work` in a transaction. Return its result, and an index that includes its writes."""
        with self.context.load.writes:
            result, index = await self.server.store.transact(lambda tx: (work(tx), tx.index))
        return result, min(index, self.state.index)  # without writes, no index is used up

    @property
    def namespace(self) -> str:
        return self.query.get("namespace") or DEFAULT_NAMESPACE

    @property
    def is_pretty(self) -> bool:
        return "pretty" in self.query and self.query["pretty"] not in ("0", "false")

    @property
    def job_key(self) -> JobKey:
        return self.namespace, self.path["job"]

    @property
    def wait_seconds(self) -> float:
        """How long a blocking query may wait."""
        try:
            wait = parse_duration(self.query.get("wait") or "0")
        except ValueError as error:
            raise Invalid(f'parameter "wait": {error}') from error
        return (min(wait, MAX_WAIT) if wait > 0 else DEFAULT_WAIT) / SECOND

    def required(self, name: str) -> str:
        if not (text := self.query.get(name)):
            raise Invalid(f'parameter "{name}" is required')
        return text

    def integer(self, name: str, default: int = 0, *, least: int = 0) -> int:
        if not (text := self.query.get(name)):
            return default
        if not _INTEGER.fullmatch(text) or not least <= int(text) < 2**63:
            raise Invalid(f'parameter "{name}" must be a whole number from {least}, not "{text}"')
        return int(text)

    def optional_integer(self, name: str) -> int | None:
        return self.integer(name) if self.query.get(name) else None

    def flag(self, name: str, default: bool = False) -> bool:
        """A name with no value, as in `?stale`, is true."""
        if (text := self.query.get(name)) is None:
            return default
        if (value := _FLAGS.get(text.lower())) is None:
            raise Invalid(f'parameter "{name}" must be true or false, not "{text}"')
        return value

    def choice(self, name: str, words: tuple[Word, ...], default: Word | None = None) -> Word:
        text = self.query.get(name) or default
        for word in words:
            if word == text:
                return word
        raise Invalid(f'parameter "{name}" must be {" or ".join(words)}')

    def check_names(self, placeholder: str, **fields: str) -> None:
        """Raise Invalid if a body field that repeats a name in the path disagrees with it."""
        for field, value in fields.items():
            if value and value != (named := self.path.get(placeholder, value)):
                raise Invalid(f'the body\'s {field} "{value}" does not match "{named}" in the path')

    def abort_connection(self) -> None:
        """Drop the connection, so that the reader cannot mistake a partial body for a whole one."""
        if transport := self.http.transport:
            transport.abort()

    async def content(self) -> bytes:
        self._body = self._body or RequestBody(self.http, self.context.load.body_bytes)
        return await self._body.read()

    def release(self) -> None:
        """Free the body. Called once the request has been answered."""
        if self._body:
            self._body.release()

    async def body(self, kind: type[R], *, optional: bool = False) -> R:
        if optional and (await self.content()).strip() in (b"", b"null"):
            return kind()
        return await self.read_json(lambda document: wire.decode(document, kind))

    async def read_json(self, reader: Callable[[wire.Document], T]) -> T:
        content = await self.content()
        return await self.compute(lambda: reader(json_object(content)))

    async def compute(self, work: Callable[[], T]) -> T:
        """Run work whose cost grows with the body: in a thread if that is large.

        On the event loop, a large body would hold up nodes' heartbeats.
        """
        if len((self._body and self._body.content) or await self.content()) < SMALL_BODY_BYTES:
            return work()
        return await self.compute_in_thread(work)

    async def compute_in_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self.context.workers, work)
