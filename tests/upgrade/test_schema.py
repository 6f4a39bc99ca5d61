"""No stored or wire name changes by accident: each difference from the release is accounted for."""

import json
import subprocess
import sys

import pytest

from steppe.model.features import parts_of
from tests.upgrade.planted import Source
from tests.upgrade.schema import PINNED, describe, facts

_UNREAD = "the release passes over it, and loses nothing by that"
# What differs without being part of a feature: the start of the path, and why that is safe.
DELIBERATE = {
    "server table allocations.MustServe": _UNREAD,
    "node table orders.Allocation.MustServe": _UNREAD,
    "session from server<Assignments>.Assigned[].Allocation.MustServe": _UNREAD,
    "server table allocations.Metrics.AllocationTime": _UNREAD,
    "server table evaluations.FailedTGAllocs{value}.AllocationTime": _UNREAD,
    "node table orders.Allocation.Metrics.AllocationTime": _UNREAD,
    "session from server<Assignments>.Assigned[].Allocation.Metrics.AllocationTime": _UNREAD,
    "session from node<Hello>.Release": _UNREAD,
    "session from server<Welcome>.Release": _UNREAD,
    "etcd server.release": _UNREAD,
    "session from node<Heartbeat>.Eligible": _UNREAD,
    "session from server<Heartbeat>.Eligible": _UNREAD,
    "call from node<AllocationMeasured>.Usage.ResourceUsage.CpuStats.Throttled": _UNREAD,
    "call from node<AllocationMeasured>.Usage.Tasks{value}.ResourceUsage.CpuStats.Thr": _UNREAD,
    "call from node<ChecksRead>.LastFailures": _UNREAD,
    "call from node<ProxiesRead>.Proxies[].Upstreams[].Requests": _UNREAD,
    "node table progress.Tasks{value}.OomKills": "only a metric, which starts again from zero",
    "server table summaries.LastSuccess": "only a metric, which the next success sets again",
    "etcd manifest.records": "absent means 1, the only format that the release writes",
    "etcd head.records: required": "the release always writes it",
    "node table node.ServerFeatures": "the next session tells the node again",
    "file container.json.version": "absent means 1",
    "file networks/ID.json.version": "absent means 1",
    "file .credentials.version": "absent means 1",
    "file knowledge.json.version": "absent means 1",
    "file knowledge.json.Chains": "without it, a proxy has one filter chain until its next launch",
    "file knowledge.json.Policy.Calls": "the next session tells the node again",
    "session from server<Found>.Policy.Calls": _UNREAD,
    "file .credentials.OfBlocks": "only for a task with a secret block, which is a feature",
    "file knowledge.json.Virtual": "only for a transparent proxy, which is a feature",
    "to the artifact worker": "it runs the code of the agent that starts it",
    "to the supervisor[1][11]": "only a shim that this agent has started is sent a program",
}


def is_part_of_feature(kind, field="", *value):
    marked = (part.values for part in parts_of(kind) if part.field == field)
    return any(value[0] in values if value else not values for values in marked)


def differences():
    """Nothing may go. Whatever is new must be marked with `@needs`."""
    released = facts(json.loads(PINNED.read_text()))
    gone, new = released - facts(describe()), facts(describe(is_part_of_feature)) - released
    return sorted([*(("gone", each) for each in gone), *(("new", each) for each in new)])


def unexplained():
    return [
        f"{how}: {fact}" for how, fact in differences() if not fact.startswith(tuple(DELIBERATE))
    ]


def test_every_difference_from_the_release_is_a_feature_or_deliberate():
    assert not unexplained(), "see CONTRIBUTING.md, under Changing a record or a message"


def test_every_exception_is_still_needed():
    found = [fact for _, fact in differences()]
    assert [path for path in DELIBERATE if not any(f.startswith(path) for f in found)] == []


def unexplained_in(source):
    script = "from tests.upgrade.test_schema import unexplained; print(*unexplained(), sep='\\n')"
    command = [sys.executable, "-c", script]
    return subprocess.check_output(command, env=source.environment, text=True).strip().splitlines()


@pytest.mark.parametrize(
    ("plant", "expected"),
    [
        (Source.rename_stored_fields, "gone: server table variables.Ciphertext: bytes"),
        (Source.add_message, "new: session from server<News>: record"),
        (Source.add_job_field, "new: server table jobs.TaskGroups[].Tasks[].Planted: str"),
    ],
)
def test_a_planted_change_is_found(tmp_path, plant, expected):
    assert expected in unexplained_in(plant(Source(tmp_path)))


def test_additions_that_are_marked_pass_and_so_does_a_renamed_class(tmp_path):
    source = Source(tmp_path).as_next_release()
    source.replace("protocol/session.py", r"^class Heartbeat\(", "class Pulse(")
    source.replace("protocol/session.py", r"^class Peers\(", "Heartbeat = Pulse\n\\g<0>")
    places = {line.partition(": ")[2].partition(".")[0] for line in unexplained_in(source)}
    assert places == {"server table variables", "node table node"}  # the migration's two tables
