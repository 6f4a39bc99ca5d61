"""What decoded records share with others."""

import msgspec
from msgspec.structs import fields

from steppe.api.reading.views import allocation_view
from steppe.model.allocation import Allocation
from steppe.model.job import Job, TaskGroup
from steppe.model.metrics import PlacedMetric
from steppe.model.task import Task
from steppe.model.task_state import TaskEvent, TaskState, encode_record
from steppe.state.interning import JobInterner, decode_allocation
from steppe.state.tables import State


def job(index, value):
    group = TaskGroup(name="g", tasks=(Task(name="t", config={"args": [value]}),))
    return Job(id="web", job_modify_index=index, task_groups=(group,))


def test_the_same_definition_is_held_once():
    stored = job(5, 1)
    assert JobInterner().intern(job(5, 1), stored).task_groups is stored.task_groups


def test_a_new_definition_keeps_a_value_that_only_equals_the_old():
    decoded = JobInterner().intern(job(6, True), job(5, 1))
    assert decoded.task_groups[0].tasks[0].config["args"][0] is True


def running(name):
    event = TaskEvent(type="Started", time=1, details={"a": "b"})
    return Allocation(
        *(name, "default", "web.g[0]", "web", "g", "node"),
        metrics=PlacedMetric(nodes_evaluated=3),
        task_states={"t": TaskState(state="running", events=(event,))},
    )


def test_allocations_decode_whole_and_share_what_is_equal():
    one, other = (decode_allocation(name, encode_record(running(name))) for name in "ab")
    assert (one, other) == (running("a"), running("b"))
    assert one.metrics is other.metrics and one.node_id is other.node_id
    assert one.task_states["t"].events[0].details == {"a": "b"}
    assert msgspec.msgpack.decode(encode_record(one), type=Allocation) == running("a")


def test_a_view_has_the_fields_that_storage_omits():
    stored = decode_allocation("a", encode_record(running("a")))
    shown = msgspec.to_builtins(allocation_view(State(), stored))
    assert {each.encode_name for each in fields(Allocation)} <= shown.keys()
    assert {each.encode_name for each in fields(TaskState)} <= shown["TaskStates"]["t"].keys()
    assert {each.encode_name for each in fields(PlacedMetric)} == shown["Metrics"].keys()
    (event,) = shown["TaskStates"]["t"]["Events"]
    assert {each.encode_name for each in fields(TaskEvent)} <= event.keys()
