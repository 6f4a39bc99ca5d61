"""Routes for evaluations."""

from collections.abc import Sequence
from functools import partial

from aiohttp import web
from msgspec.structs import asdict

from steppe.api.lists.rows import RowFormat
from steppe.api.reading.blocking import watch, watch_record
from steppe.api.reading.listing import (
    ListQuery,
    in_namespace,
    listed,
    order_of_ids,
)
from steppe.api.replies import reply
from steppe.api.request import ApiRequest
from steppe.api.watches.selections import Selection, records_of_job
from steppe.model.errors import Invalid
from steppe.model.evaluation import Evaluation
from steppe.model.record import Record
from steppe.server import evaluations
from steppe.server.kinds.read_rules import ALL_NAMESPACES
from steppe.state.tables import State
from steppe.state.transaction import Transaction

_FEW_JOBS = 1000


class EvaluationView(Evaluation, frozen=True, kw_only=True):
    related_evals: list[Evaluation]


class DeleteRequest(Record, frozen=True, kw_only=True):
    eval_ids: tuple[str, ...] = ()
    filter: str = ""


async def list_all(request: ApiRequest) -> web.Response:
    listing = _listing(request)
    index = await _watch_chosen(request)
    if (few := _from_index(request)) is not None:
        return await listing.reply(_chosen(request, few), index)
    page = await listing.page_of(request.state.evaluations, partial(_chosen, request))
    return listing.send(page, index, RowFormat())


async def count(request: ApiRequest) -> web.Response:
    listing = _listing(request)
    index = await _watch_chosen(request)
    page = await listing.page_of(request.state.evaluations, partial(_chosen, request))
    return reply(request, {"Count": page.size, "Index": index}, index)


async def delete(request: ApiRequest) -> web.Response:
    body = await request.body(DeleteRequest)
    if bool(body.eval_ids) == bool(body.filter):
        raise Invalid("give EvalIDs or a Filter")
    chosen = list(body.eval_ids)
    if body.filter:
        from steppe.api.filter.compiler import compile_filter

        matches, pacer = compile_filter(body.filter, Evaluation), request.context.pacer
        for evaluation in list(request.state.evaluations):
            if pacer.is_due():
                await pacer.pace()
            if matches(evaluation):
                chosen.append(evaluation.id)

    def work(tx: Transaction) -> int:
        return evaluations.delete(tx, chosen, must_all_go=not body.filter)

    count, index = await request.transact(work)
    return reply(request, {"Count": count, "Index": index}, index)


async def of_job(request: ApiRequest) -> web.Response:
    state, key, listing = request.state, request.job_key, _listing(request)
    index = await watch(request, records_of_job(state.evaluations, key))
    return await listing.reply(state.evaluations_of_job[key], index)


async def read(request: ApiRequest) -> web.Response:
    state, with_related = request.state, request.flag("related")
    evaluation, index = await watch_record(request, state.evaluations, request.path["id"], "eval")
    if with_related:
        evaluation = EvaluationView(**asdict(evaluation), related_evals=_related(state, evaluation))
    return reply(request, evaluation, index)


def _listing(request: ApiRequest) -> ListQuery[Evaluation]:
    return ListQuery(request, order_of_ids(request), Evaluation)


async def _watch_chosen(request: ApiRequest) -> int:
    job_id, status = request.query.get("job", ""), request.query.get("status", "")
    chosen = Selection(request.state.evaluations).where_given(job_id=job_id, status=status)
    return await watch(request, *listed(request, chosen))


def _from_index(request: ApiRequest) -> list[Evaluation] | None:
    """All that the request may mean, if an index has them and they are few enough to sort."""
    state, query = request.state, request.query
    if query.get("job") and request.namespace != ALL_NAMESPACES:
        return list(state.evaluations_of_job[request.namespace, query["job"]])
    by_status = {"pending": state.pending_evaluations, "blocked": state.blocked_evaluations}
    index = by_status.get(query.get("status", ""))
    if index is None or len(index.groups()) > _FEW_JOBS:
        return None
    return [each for key in index.groups() for each in index[key]]


def _chosen(request: ApiRequest, evaluations: Sequence[Evaluation]) -> list[Evaluation]:
    job_id, status = request.query.get("job", ""), request.query.get("status", "")
    return [
        each
        for each in in_namespace(request, evaluations)
        if job_id in ("", each.job_id) and status in ("", each.status)
    ]


def _related(state: State, evaluation: Evaluation) -> list[Evaluation]:
    """Every evaluation that is linked to this one, directly or through others."""
    found, seen = [evaluation], {evaluation.id}
    for each in found:  # the list grows as it is walked
        for link in (each.previous_eval, each.next_eval, each.blocked_eval):
            if link not in seen and (other := state.evaluations.get(link)):
                seen.add(link)
                found.append(other)
    return found[1:]
