"""Steps run in order and once, the queue keeps its order, and a gang is whole."""

from collections import defaultdict

from steppe.model.ids import short

STEP_ORDER = "a step starts after those that it depends on"
INPUTS = "a step gets the outputs of those that it depends on"
STEP_ONCE = "a step that has succeeded is not run again"
QUEUE_ORDER = "no job takes room that one ahead of it could use"
GANG = "a gang is placed and evicted whole"
CONCURRENCY = "max_concurrent bounds the running children"


def check_commit(world, state, commit):
    placed = defaultdict(list)
    for old, new in commit.of(state.allocations):
        if new and not old:
            placed[new.job_key].append(new)
        if old and new and old.is_wanted and new.desired_status == "evict":
            _check_eviction(world, state, new)
    for key, allocations in placed.items():
        job = state.jobs[key]
        for each in allocations:
            _check_once(world, state, commit, each)
            _check_dependencies(world, state, job, each)
            _check_queue(world, state, commit, job, each)
        _check_gang(world, state, job)
        _check_concurrency(world, state, job)


def processes(world, job_id, group):
    """Every process that the group has ever had, on any node."""
    every = (each for node in world.nodes for run in node.driver.processes.values() for each in run)
    wanted = job_id, group
    return [
        e for e in every if (e.spec.env["NOMAD_JOB_ID"], e.spec.env["NOMAD_GROUP_NAME"]) == wanted
    ]


def has_done_its_work(world, job, group):
    done = (each for each in processes(world, job.id, group.name) if each.did_its_work)
    return len({each.spec.env["NOMAD_ALLOC_INDEX"] for each in done}) == group.count


def _copies(state, job, group=None):
    found = state.allocations_of_job[job.key]
    return [each for each in found if group in (None, each.task_group)]


def _check_once(world, state, commit, new):
    before = {old.id: old for old, _ in commit.of(state.allocations) if old}
    for other in state.allocations_of_job[new.job_key]:
        if other.name == new.name and other is not new:
            is_done = other.client_status == "complete" and other.result is not None
            is_done = is_done and before.get(other.id, other).is_wanted and not other.timed_out
            world.require(not (is_done or other.is_live), STEP_ONCE, new.name)


def _check_dependencies(world, state, job, new):
    if new.previous_allocation or len(_copies(state, job, new.task_group)) > _count(job, new):
        return  # no dependency holds back a replacement
    for dependency in (*job.depends_on, *job.group(new.task_group).depends_on):
        target = world.jobs[dependency.job] if dependency.job else job
        for group in (each for each in target.task_groups if dependency.group in ("", each.name)):
            what = f"{new.name} was placed before {group.name} of {target.id} had ended"
            if dependency.condition != "finished":
                world.require(has_done_its_work(world, target, group), STEP_ORDER, what)
                key = group.tasks[0].env["WRITES"].partition("=")[0]
                world.require(key in (new.inputs or {}), INPUTS, f"{new.name} lacks {key}")
            elif not world.was_rerun:
                is_live = any(each.is_live for each in _copies(state, target, group.name))
                world.require(not is_live, STEP_ORDER, what)


def _count(job, allocation):
    return job.group(allocation.task_group).count


def _check_queue(world, state, commit, job, new):
    changes = commit.of(state.allocations)
    stopped = [old for old, now in changes if old and old.is_live and not (now and now.is_live)]
    if new.preempted_allocations or any(_hands_room_to(each, new) for each in stopped):
        return  # it takes room that was never free
    for entry in (each for each in state.evaluations if each.status == "blocked"):
        other = state.jobs[entry.job_key]
        is_older = other.job_modify_index < job.job_modify_index
        is_peer = (other.namespace, other.priority) == (job.namespace, job.priority)
        is_ahead = other.priority > job.priority or (is_peer and is_older)
        if not is_ahead or other.gang or other.parent_id or entry.create_index == commit.index:
            continue
        if state.pending_evaluations[other.key]:
            continue  # what it needs may have changed
        for name in (name for name, count in entry.queued_allocations.items() if count):
            fits = other.group(name).tasks[0].resources.memory_mb <= _memory(new)
            world.require(not fits, QUEUE_ORDER, f"{new.name} passed {name} of {other.id}")


def _hands_room_to(stopped, new):
    is_own_room = (stopped.job_key, stopped.node_id) == (new.job_key, new.node_id)
    return is_own_room or new.previous_allocation == stopped.id


def _memory(allocation):
    return allocation.allocated_resources.peak_memory_mb


def _check_gang(world, state, job):
    if not job.gang:
        return
    world.require(not state.blocked_evaluations[job.key], GANG, f"{job.id} is placed in part")
    for group in job.task_groups:
        if copies := _copies(state, job, group.name):
            kept = {
                each.index for each in copies if each.is_wanted or each.desired_transition.migrate
            }
            world.require(len(kept) == group.count, GANG, f"{job.id} has {kept} of {group.name}")


def _check_eviction(world, state, victim):
    job = state.jobs[victim.job_key]
    left = [each for each in _copies(state, job) if each.is_live]
    is_new = all(each.create_index == victim.modify_index for each in left)
    world.require(not job.gang or is_new, GANG, f"only {short(victim.id)} of {job.id} is evicted")


def _check_concurrency(world, state, job):
    if job.parent_id:
        children = state.children_of_job[job.namespace, job.parent_id]
        running = [each.id for each in children if any(e.is_live for e in _copies(state, each))]
        world.require(len(running) <= job.parameterized_job.max_concurrent, CONCURRENCY, running)
