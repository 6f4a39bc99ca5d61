"""The parameters that every list takes: `namespace`, `prefix`, `filter` and paging."""

from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from aiohttp import web
from msgspec import Raw

from steppe.api.lists.paging import BY_AGE, BY_ID, SortOrder
from steppe.api.lists.rows import Block, RowFormat, json_chunks, rows_text
from steppe.api.lists.shared import EncodedList
from steppe.api.lists.sorted_table import BLOCK_SIZE, RecordBlock, SortedTable, between, blocks_of
from steppe.api.replies import headers_of, reply
from steppe.api.request import ApiRequest
from steppe.api.watches.selections import Selection, one_record, records_of_job
from steppe.model.allocation import Allocation
from steppe.model.deployment import Deployment
from steppe.model.record import Record
from steppe.server.kinds.kind import StoredKind
from steppe.server.kinds.read_rules import ALL_NAMESPACES, expand_namespace
from steppe.state.table import Table

R = TypeVar("R", bound=Record)
Owned = TypeVar("Owned", Allocation, Deployment)
Narrow: TypeAlias = Callable[[Sequence[R]], Iterable[R]]  # leaves records out, and keeps the order

LAST_CHARACTER = chr(0x10FFFF)

_OF_ONE_REQUEST = frozenset({"index", "wait", "stale", "pretty"})  # these change no row


class ListPage(NamedTuple, Generic[R]):
    blocks: list[RecordBlock[R]]
    size: int
    next_token: str


class ListQuery(Generic[R]):
    """A request's list parameters, applied to records.

    Create it before blocking, so that a bad parameter is reported at once.
    """

    def __init__(
        self,
        request: ApiRequest,
        order: SortOrder,
        kind: type[Record],
        whole: Callable[[R], Record] | None = None,
    ) -> None:
        """The filter sees records of type `kind`: those listed, or what `whole` makes of them."""
        self._request, self._order, self._pacer = request, order, request.context.pacer
        self._per_page, self._reverse = request.integer("per_page"), request.flag("reverse")
        self._prefix, token = request.query.get("prefix", ""), request.query.get("next_token")
        self._start = order.parse(token) if token else None
        self._keep: Callable[[R], bool] | None = None
        if expression := request.query.get("filter"):
            from steppe.api.filter.compiler import compile_filter

            matches = compile_filter(expression, kind)
            self._keep = (lambda record: matches(whole(record))) if whole else matches

    async def reply(
        self, records: Iterable[R], index: int, row: Callable[[R], object] | None = None
    ) -> web.Response:
        """Sort and send the records. For part of a table, or a table that is always small."""
        return self.send(await self._sorted_page(records), index, RowFormat(row))

    async def page_of(
        self, table: Table[Any, R], narrow: Narrow[R] = iter, capability: str = ""
    ) -> ListPage[R]:
        """The requested page of a large table, from its sorted copy. Pass it to `send`.

        With a `capability`, it has only what `in_namespace` would leave.
        """
        blocks = await in_order(self._request, table, self._order)
        if self._prefix and self._order.fields[0] == "namespace":
            blocks = list(self._under_prefix(blocks))
        return await self._page(blocks, narrow, capability)

    def send(self, page: ListPage[R], index: int, row_format: RowFormat[R]) -> web.Response:
        request = self._request
        if page.size <= BLOCK_SIZE:
            records = list(chain.from_iterable(block.records for block in page.blocks))
            return reply(request, row_format.rows(records), index, page.next_token)
        text_of = partial(request.context.row_cache.text, row_format=row_format)
        return self._stream(page.blocks, text_of, index, page.next_token)

    async def shared_reply(
        self,
        records: Callable[[], Awaitable[Iterable[R]]],
        index: int,
        *,
        version: int,
        rights: Hashable,
    ) -> web.Response:
        """Like `reply`, but computed and encoded once for all requests that ask the same.

        `records` may depend only on the URL, on `rights`, and on what raises `version` by changing.
        """

        async def build() -> EncodedList:
            page, texts = await self._sorted_page(await records()), []
            for block in page.blocks:
                await self._pacer.pace()
                texts.append(rows_text(block, RowFormat()))
            return EncodedList(texts, page.next_token)

        request = self._request
        query = tuple(each for each in request.query.items() if each[0] not in _OF_ONE_REQUEST)
        key = request.http.rel_url.raw_path, query, rights
        texts, next_token = await request.context.shared_lists.get(key, version, build)
        if len(texts) > 1:
            return self._stream(texts, bytes, index, next_token)
        return reply(request, Raw(b"[%b]" % b"".join(texts)[1:]), index, next_token)

    def _stream(
        self, blocks: Sequence[Block], text_of: Callable[[Block], bytes], index: int, token: str
    ) -> web.Response:
        body = json_chunks(
            blocks,
            text_of,
            is_pretty=self._request.is_pretty,
            pacer=self._pacer,
            abort_connection=self._request.abort_connection,
        )
        return web.Response(body=body, headers=headers_of(index, token))

    async def _sorted_page(self, records: Iterable[R]) -> ListPage[R]:
        ordered = await self._order.sort(records, self._pacer)
        return await self._page(list(blocks_of(ordered, self._order)), iter)

    def _under_prefix(self, blocks: list[RecordBlock[R]]) -> Iterator[RecordBlock[R]]:
        """The records with the prefix in each namespace asked for, found by bisection."""
        order, prefix, asked = self._order, self._prefix, self._request.namespace
        while blocks:
            name = order.position(blocks[0].records[0])[0] if asked == ALL_NAMESPACES else asked
            yield from between(blocks, order, (name, prefix), (name, prefix + LAST_CHARACTER))
            blocks = between(blocks, order, (name + "\0", ""), None) if name != asked else []

    async def _page(
        self, blocks: list[RecordBlock[R]], narrow: Narrow[R], capability: str = ""
    ) -> ListPage[R]:
        """Select the whole page before any of it is sent, since the filter may still fail."""
        chosen: list[RecordBlock[R]] = []
        size = 0
        for block in self._reachable(blocks):
            records, token = await self._kept(block, narrow, capability), ""
            if self._per_page and (room := self._per_page - size) < len(records):
                records, token = records[:room], self._order.token(records[room])
            if len(records) == len(block.records) and not self._reverse:
                chosen.append(block)  # the same object, so that its cached JSON is found
            elif records:
                chosen.append(RecordBlock(records, self._order))
            size += len(records)
            if token:
                return ListPage(chosen, size, token)
            await self._pacer.pace()
        return ListPage(chosen, size, "")

    def _reachable(self, blocks: list[RecordBlock[R]]) -> list[RecordBlock[R]]:
        if self._prefix and len(self._order.fields) == 1:
            blocks = between(blocks, self._order, self._prefix, self._prefix + LAST_CHARACTER)
        if self._reverse:
            return between(blocks, self._order, None, self._start)[::-1]
        return between(blocks, self._order, self._start, None)

    async def _kept(self, block: RecordBlock[R], narrow: Narrow[R], capability: str) -> list[R]:
        request, records = self._request, block.records[::-1] if self._reverse else block.records
        if capability and not all(_shows(request, each, capability) for each in block.namespaces):
            records = list(in_namespace(request, records, capability))
        records = list(narrow(records))
        if prefix := self._prefix:
            name = self._order.fields[-1]
            records = [each for each in records if getattr(each, name).startswith(prefix)]
        return await self.filtered(records)

    async def filtered(self, records: list[R]) -> list[R]:
        if not self._keep:
            return records
        kept = []
        for record in records:
            if self._pacer.is_due():
                await self._pacer.pace()
            if self._keep(record):
                kept.append(record)
        return kept


async def in_order(
    request: ApiRequest, table: Table[Any, R], order: SortOrder
) -> list[RecordBlock[R]]:
    """A snapshot of the table's sorted copy, which is created on first use."""
    context = request.context
    if not (sorted_table := context.sorted_tables.get((table, order))):
        sorted_table = SortedTable(request.server.store, table, order, context.pacer)
        context.sorted_tables[table, order] = sorted_table
    return await sorted_table.snapshot()


def order_of_ids(request: ApiRequest) -> SortOrder:
    """The order for records with random IDs: oldest first, or by ID if a prefix is given."""
    return BY_ID if request.query.get("prefix") else BY_AGE


def of_current_job(request: ApiRequest, records: Iterable[Owned]) -> list[Owned]:
    """Leave out the records of a purged job of the same name, unless `all` asks for them."""
    if request.flag("all") or not (job := request.state.jobs.get(request.job_key)):
        return list(records)
    return [each for each in records if each.job_create_index == job.create_index]


def of_job_selections(request: ApiRequest, table: Table[Any, Owned]) -> list[Selection]:
    """What the result of `of_current_job` depends on."""
    key = request.job_key
    return [records_of_job(table, key), one_record(request.state.jobs, key)]


def listed(
    request: ApiRequest, selection: Selection, capability: str = "read-job", by: str = "id"
) -> list[Selection]:
    """Narrow a selection to the request's `prefix`, and to the namespaces that it may list."""
    selection = selection.starting(by, request.query.get("prefix", ""))
    return in_open_namespaces(request, selection, capability)


def in_open_namespaces(
    request: ApiRequest, selection: Selection, capability: str
) -> list[Selection]:
    if request.namespace != ALL_NAMESPACES:
        return [selection.where(namespace=request.namespace)]
    if request.may.management:
        return [selection]
    narrowed = selection.among("namespace", open_namespaces(request, capability))
    return [narrowed, Selection(request.state.namespaces)]  # a new one may be open too


def open_namespaces(request: ApiRequest, capability: str) -> tuple[str, ...]:
    """The namespaces that the request asks for, and in which its caller has the capability."""
    asked = expand_namespace(request.state, request.namespace)
    return tuple(each for each in asked if request.may.namespace(each, capability))


def visible(request: ApiRequest, kind: StoredKind, records: Iterable[R]) -> Iterable[R]:
    """The records that are in the request's namespace, if they have one, and readable."""
    may, namespace, allows = request.may, request.namespace, kind.read.allows
    if (namespace_of := kind.namespace_of) and namespace != ALL_NAMESPACES:
        records = [each for each in records if namespace_of(each) == namespace]
    return records if may.management else [each for each in records if allows(may, each)]


def in_namespace(
    request: ApiRequest, records: Iterable[R], capability: str = "read-job"
) -> Iterable[R]:
    candidates: Iterable[Any] = records
    if (namespace := request.namespace) != ALL_NAMESPACES:
        candidates = [each for each in candidates if each.namespace == namespace]
    return permitted(request, candidates, capability)


def permitted(
    request: ApiRequest, records: Iterable[R], capability: str = "read-job"
) -> Iterable[R]:
    """The records in whose namespace the caller has the capability."""
    if (may := request.may).management:
        return records
    candidates: Iterable[Any] = records
    is_open = cache(lambda namespace: may.namespace(namespace, capability))
    return [each for each in candidates if is_open(each.namespace)]


def shows_jobs_of(request: ApiRequest, namespace: str) -> bool:
    """Whether the request asks for the namespace, and may read its jobs."""
    return _shows(request, namespace, "read-job")


def _shows(request: ApiRequest, namespace: str, capability: str) -> bool:
    is_asked_for = request.namespace in (ALL_NAMESPACES, namespace)
    return is_asked_for and request.may.namespace(namespace, capability)
