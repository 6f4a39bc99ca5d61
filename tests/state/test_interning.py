"""What a decoded job shares with the stored one."""

from steppe.model.job import Job, TaskGroup
from steppe.model.task import Task
from steppe.state.interning import Interner


def job(index, value):
    group = TaskGroup(name="g", tasks=(Task(name="t", config={"args": [value]}),))
    return Job(id="web", job_modify_index=index, task_groups=(group,))


def test_the_same_definition_is_held_once():
    stored = job(5, 1)
    assert Interner().intern(job(5, 1), stored).task_groups is stored.task_groups


def test_a_new_definition_keeps_a_value_that_only_equals_the_old():
    decoded = Interner().intern(job(6, True), job(5, 1))
    assert decoded.task_groups[0].tasks[0].config["args"][0] is True
