"""A job's causes as the API shows them, with the check output or stderr that their nodes add."""

import asyncio
from collections.abc import Sequence

from msgspec.structs import replace

from steppe.api.relaying.node_calls import call_node, open_call
from steppe.api.request import ApiRequest
from steppe.model.allocation import Allocation
from steppe.model.errors import NotFound, SteppeError
from steppe.protocol.calls import ChecksRead, Chunk, ReadChecks, ReadLogs, Started, expect, receive
from steppe.server.scheduling.causes import Finding
from steppe.server.scheduling.explain import Cause

_MOST_CAUSES = 10
_ANSWER_SECONDS = 1
_MOST_BYTES, _MOST_LINES = 2000, 5


async def with_evidence(request: ApiRequest, findings: Sequence[Finding]) -> tuple[Cause, ...]:
    """Findings for which the nodes name the same check become one cause."""
    causes: dict[tuple[str, str], Cause] = {}
    for each in await asyncio.gather(*(_cause(request, each) for each in findings[:_MOST_CAUSES])):
        key = each.summary, each.alloc_name.rpartition("[")[0]
        if same := causes.get(key):
            causes[key] = replace(same, others=same.others + each.others + 1)
        elif each.summary:
            causes[key] = each
    return tuple(causes.values())


async def _cause(request: ApiRequest, finding: Finding) -> Cause:
    symptom, allocations = finding
    cause = Cause(summary=f"{symptom.headline} {symptom.detail}".strip(), is_wait=symptom.is_wait)
    if not allocations:
        return cause
    allocation = allocations[0]
    cause = replace(
        cause,
        alloc_id=allocation.id,
        alloc_name=allocation.name,
        node_name=allocation.node_name,
        task=symptom.task,
        others=len(allocations) - 1,
    )
    try:
        async with asyncio.timeout(_ANSWER_SECONDS):
            if name := symptom.blamed_check:
                failures = (await _checks(request, allocation)).last_failures
                output = next((each.output for each in failures if each.check == name), "")
                return replace(cause, output_of="check", output=_head(output))
            if symptom.evidence == "checks":
                return _with_failing_check(await _checks(request, allocation), cause)
            if symptom.evidence and request.may.namespace(allocation.namespace, "read-logs"):
                lines = await _stderr(request, allocation, symptom.task)
                return replace(cause, output_of="stderr", output=lines)
    except NotFound:  # its files have been collected, or it has no logs
        pass
    except (SteppeError, TimeoutError):
        if cause.summary:
            silence = f"Node {allocation.node_name} did not answer when asked for more."
            return replace(cause, summary=f"{cause.summary} {silence}")
    return cause


async def _checks(request: ApiRequest, allocation: Allocation) -> ChecksRead:
    call = ReadChecks(alloc_id=allocation.id)
    return await call_node(request, allocation.node_id, call, ChecksRead)


def _with_failing_check(checks: ChecksRead, cause: Cause) -> Cause:
    for check in checks.results:
        if check.status == "failure":
            status = f" with HTTP status {check.status_code}" if check.status_code else ""
            summary = f'Check "{check.check}" of service "{check.service}" is failing{status}.'
            return replace(cause, summary=summary, output_of="check", output=_head(check.output))
    return cause


async def _stderr(request: ApiRequest, allocation: Allocation, task: str) -> tuple[str, ...]:
    call = ReadLogs(
        alloc_id=allocation.id, task=task, stream="stderr", origin="end", offset=_MOST_BYTES
    )
    tail = b""
    async with open_call(request, allocation.node_id, call) as channel:
        await expect(channel, Started)
        while isinstance(chunk := await receive(channel), Chunk):
            tail = (tail + chunk.data)[-_MOST_BYTES:]
    return _lines(tail.decode(errors="replace"))[-_MOST_LINES:]


def _head(text: str) -> tuple[str, ...]:
    return _lines(text[:_MOST_BYTES])[:_MOST_LINES]


def _lines(text: str) -> tuple[str, ...]:
    return tuple(line.rstrip() for line in text.splitlines() if line.strip())
