"""The event stream's route: one line of JSON for each commit."""

from aiohttp import web

from steppe.api.access import guards
from steppe.api.reading.views import allocation_view
from steppe.api.replies import JSON, encode, stream_response, streaming
from steppe.api.request import ApiRequest
from steppe.model.allocation import Allocation
from steppe.model.errors import Invalid
from steppe.server.events import ANY, Event, EventFilter
from steppe.server.kinds.catalog import BY_TOPIC
from steppe.state.tables import State

_HEARTBEAT_SECONDS = 10
# Nomad's topics for what Steppe lacks. They are accepted, since tools ask for them with the rest.
_SILENT_TOPICS = ("CSIPlugin", "Operator")


def may_follow(request: ApiRequest) -> bool:
    """Needs the right to read every topic that it names. For `*`, any one topic will do."""

    def is_readable(topic: str) -> bool:
        if topic == ANY:
            return any(map(is_readable, BY_TOPIC))
        if kind := BY_TOPIC.get(topic):
            return guards.readable(kind)(request)
        fallback = guards.management if topic.startswith("ACL") else guards.namespace("read-job")
        return fallback(request)

    return all(is_readable(each.partition(":")[0]) for each in request.query.getall("topic", [ANY]))


async def stream(request: ApiRequest) -> web.StreamResponse:
    server, selected = request.server, _filter(request)
    asked = request.integer("index")
    first = server.events.start_for(asked)
    response = stream_response(JSON)
    with request.context.load.streams:
        async with streaming(request, response, b"{}\n", _HEARTBEAT_SECONDS) as write_lock:
            if 0 < asked < first:
                await response.write(_gap(asked, first - 1))
            async for index in server.events.follow(first, selected):
                async with write_lock:
                    await _send_commit(request, response, index, selected)
    return response


def _gap(first: int, last: int) -> bytes:
    """With no index and no events, this line is a heartbeat to Nomad's clients."""
    return encode({"Index": 0, "Events": [], "Missed": {"From": first, "To": last}}) + b"\n"


async def _send_commit(
    request: ApiRequest,
    response: web.StreamResponse,
    index: int,
    selected: EventFilter,
) -> None:
    """Write a commit's line in pieces, since a large plan has tens of thousands of events."""
    state, pacer, is_started = request.state, request.context.pacer, False
    await pacer.pace()
    for events, is_last in request.server.events.slices(index):
        wanted = filter(selected.matches, events)
        readable = (e for e in wanted if BY_TOPIC[e.topic].read.allows(request.may, e.record))
        views = [_view(state, each, index) for each in readable]
        opening = b"," if is_started else b'{"Index":%d,"Events":[' % index
        text = opening + encode(views)[1:-1] if views else b""
        is_started = is_started or bool(views)
        if text := text + b"]}\n" * (is_last and is_started):
            await response.write(text)
        await pacer.pace()


def _topic_and_key(text: str) -> tuple[str, str]:
    topic, *keys = text.split(":")
    if not topic or len(keys) > 1 or "" in keys:
        raise Invalid(f'Invalid key value pair "{text}": a topic is like "Job" or "Job:web"')
    if topic not in (ANY, *BY_TOPIC, *_SILENT_TOPICS):
        raise Invalid(f'parameter "topic": "{topic}" is not * or one of {", ".join(BY_TOPIC)}')
    return topic, keys[0] if keys else ANY


def _filter(request: ApiRequest) -> EventFilter:
    topics = map(_topic_and_key, request.query.getall("topic", [ANY]))
    return EventFilter(request.namespace, frozenset(topics))


def _view(state: State, event: Event, index: int) -> dict[str, object]:
    record, name = event.record, BY_TOPIC[event.topic].payload_name or event.topic
    if isinstance(record, Allocation):
        record = allocation_view(state, record, with_job=False)
    return {
        "Topic": event.topic,
        "Type": event.type,
        "Key": event.key,
        "Namespace": event.namespace,
        "FilterKeys": event.filter_keys or None,
        "Index": index,
        "Payload": {name: record, **({"Deleted": True} if event.is_deleted else {})},
    }
