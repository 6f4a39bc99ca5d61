"""Finding things by the start of their IDs, or by part of their names."""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias, TypeVar

from aiohttp import web

from steppe.api.access import guards
from steppe.api.reading.catalog import between
from steppe.api.reading.listing import LAST_CHARACTER, in_namespace, in_order
from steppe.api.reading.paging import BY_ID
from steppe.api.replies import reply
from steppe.api.request import Request
from steppe.api.routes import variables
from steppe.api.routes.scaling import policies
from steppe.model.cluster import Namespace, NodePool
from steppe.model.errors import Invalid
from steppe.model.job import Job
from steppe.model.record import Record
from steppe.state.table import Table
from steppe.state.tables import State

T = TypeVar("T")

MOST_BY_PREFIX = 20  # in each context
MOST_FUZZY = 100
SHORTEST_TEXT = 2


class SearchRequest(Record, frozen=True, kw_only=True):
    prefix: str = ""
    text: str = ""
    context: str = ""


class _Name(NamedTuple):
    context: str
    name: str
    scope: tuple[str, ...] = ()  # the IDs that lead to it


_Source: TypeAlias = tuple[Iterable[Any], Callable[[Sequence[Any]], Iterable[T]]]

# Large tables of random IDs, which are searched in their order.
_TABLES: dict[str, Callable[[State], Table[str, Any]]] = {
    "evals": attrgetter("evaluations"),
    "allocs": attrgetter("allocations"),
    "deployment": attrgetter("deployments"),
}
# The records of a context, and what to take from a few of them at a time.
_IDS: dict[str, Callable[[Request], _Source[str]]] = {
    "jobs": lambda r: (r.state.jobs, lambda some: (each.id for each in in_namespace(r, some))),
    "scaling_policy": lambda r: (
        r.state.jobs,
        lambda some: (each.id for each in policies(in_namespace(r, some, "list-scaling-policies"))),
    ),
    "nodes": lambda r: (r.state.nodes, lambda some: (each.id for each in some)),
    "node_pools": lambda r: (_pools(r), lambda some: (each.name for each in some)),
    "namespaces": lambda r: (_namespaces(r), lambda some: (each.name for each in some)),
    "vars": lambda r: (variables.listed(r), lambda some: (each.path for each in some)),
}
_NAMES: dict[str, Callable[[Request], _Source[_Name]]] = {
    "jobs": lambda r: (
        r.state.jobs,
        lambda some: (name for job in in_namespace(r, some) for name in _names_in(job)),
    ),
    "allocs": lambda r: (
        r.state.allocations,
        lambda some: (_Name("allocs", a.name, (a.namespace, a.id)) for a in in_namespace(r, some)),
    ),
    "nodes": lambda r: (
        r.state.nodes,
        lambda some: (_Name("nodes", n.name, (n.id,)) for n in some),
    ),
    "node_pools": lambda r: (_pools(r), lambda some: (_Name("node_pools", p.name) for p in some)),
    "namespaces": lambda r: (
        _namespaces(r),
        lambda some: (_Name("namespaces", each.name) for each in some),
    ),
    "vars": lambda r: (
        variables.listed(r),
        lambda some: (_Name("vars", each.path, (each.namespace, each.path)) for each in some),
    ),
}
_GUARDS: dict[str, guards.Guard] = {
    **dict.fromkeys(["jobs", "evals", "allocs", "deployment"], guards.namespace("read-job")),
    "scaling_policy": guards.namespace("list-scaling-policies"),
    "nodes": guards.cluster("node", "read"),
    "node_pools": guards.node_pool("read"),
    "namespaces": lambda r: any(r.namespace in ("*", each.name) for each in _namespaces(r)),
    "vars": guards.variables_listed,
}

may_search = guards.either(*_GUARDS.values())


async def by_prefix(request: Request) -> web.Response:
    body = await request.body(SearchRequest)
    found = {
        each: await _starting_with(request, each, body.prefix) for each in _contexts(request, body)
    }
    answer = {
        "Matches": {each: ids[:MOST_BY_PREFIX] or None for each, ids in found.items()},
        "Truncations": {each: len(ids) > MOST_BY_PREFIX for each, ids in found.items()},
    }
    return reply(request, answer, request.state.index)


async def fuzzy(request: Request) -> web.Response:
    """What has no name is found by the start of its ID."""
    body = await request.body(SearchRequest)
    if len(body.text) < SHORTEST_TEXT:
        raise Invalid(f"Text must have at least {SHORTEST_TEXT} characters")
    text, matches, truncations = body.text.lower(), defaultdict(list), {}
    for context in _contexts(request, body):
        if context in _NAMES:
            found, most = await _holding(request, context, text), MOST_FUZZY
        else:
            found = [_Name(context, each) for each in await _starting_with(request, context, text)]
            most = MOST_BY_PREFIX
        truncations[context] = len(found) > most
        for each in found[:most]:
            matches[each.context].append({"ID": each.name, "Scope": each.scope or None})
    return reply(request, {"Matches": matches, "Truncations": truncations}, request.state.index)


def _contexts(request: Request, body: SearchRequest) -> list[str]:
    def is_allowed(context: str) -> bool:
        return request.may.management or _GUARDS.get(context, guards.nobody)(request)

    if body.context == "all":
        return list(filter(is_allowed, _GUARDS))
    if body.context not in _GUARDS:
        known = ", ".join(_GUARDS)
        raise Invalid(f'Context must be "all" or one of {known}, not "{body.context}"')
    guards.require(is_allowed(body.context))
    return [body.context]


def _pools(request: Request) -> Iterator[NodePool]:
    return (each for each in request.state.node_pools if request.may.node_pool(each.name, "read"))


def _namespaces(request: Request) -> Iterator[Namespace]:
    return (each for each in request.state.namespaces if request.may.see_namespace(each.name))


async def _starting_with(request: Request, context: str, prefix: str) -> list[str]:
    """One more than is shown, to tell whether there are more."""
    found: list[str] = []
    if context in _TABLES:
        blocks = await in_order(request, _TABLES[context](request.state), BY_ID)
        for block in between(blocks, BY_ID, prefix, prefix + LAST_CHARACTER):
            found += (each.id for each in in_namespace(request, block.records))
            if len(found) > MOST_BY_PREFIX:
                break
            await request.context.pacer.pace()
    else:
        async for ids in _gently(request, _IDS[context](request)):
            found += (each for each in ids if each.startswith(prefix))
            found = sorted(found)[: MOST_BY_PREFIX + 1]
    return found[: MOST_BY_PREFIX + 1]


async def _holding(request: Request, context: str, text: str) -> list[_Name]:
    """The earliest matches in the shortest names, and again one more than is shown."""
    best: list[tuple[int, int, _Name]] = []
    async for names in _gently(request, _NAMES[context](request)):
        ranked = ((each.name.lower().find(text), len(each.name), each) for each in names)
        best = sorted([*best, *(each for each in ranked if each[0] >= 0)])[: MOST_FUZZY + 1]
    return [name for _, _, name in best]


async def _gently(request: Request, source: _Source[T]) -> AsyncIterator[Iterable[T]]:
    records, take = source
    async for some in request.context.pacer.slices(records):
        yield take(some)


def _names_in(job: Job) -> Iterator[_Name]:
    yield _Name("jobs", job.name, job.key)
    for group in job.task_groups:
        yield _Name("groups", group.name, job.key)
        in_group = (*job.key, group.name)
        yield from (_Name("services", each.name, in_group) for each in group.services)
        for task in group.tasks:
            yield _Name("tasks", task.name, in_group)
            in_task = (*in_group, task.name)
            yield from (_Name("services", each.name, in_task) for each in task.services)
            for context, key in (
                ("images", "image"),
                ("commands", "command"),
                ("classes", "class"),
            ):
                if isinstance(value := task.config.get(key), str):
                    yield _Name(context, value, in_task)
