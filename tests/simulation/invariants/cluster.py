"""What must hold of the server's state at every commit. No code is shared with the scheduler."""

from collections import Counter

from steppe.model.ids import short
from steppe.protocol.session import Hello, Resume
from tests.simulation.invariants import batch, lifecycles, services, workflows


class ClusterInvariants:
    """Observes the server's starts and commits, and the messages that reach it."""

    def __init__(self, world):
        self._world = world
        self._acknowledged_index = 0  # the newest that a reply, watch or node has seen
        self._is_lost = False  # the next start is on another disk
        self._hellos = {}  # by node: its first full report since the server marked it as away
        self._dead_on_return = set()  # IDs of the allocations that those reports gave as failed

    def acknowledged(self, index):
        self._acknowledged_index = max(self._acknowledged_index, index)

    def state_lost(self):
        self._acknowledged_index, self._is_lost = 0, True
        self._hellos.clear()

    def server_started(self, state):
        self._world.require(
            state.index >= self._acknowledged_index,
            "nothing acknowledged is lost",
            f"index {self._acknowledged_index} was acknowledged; the disk ends at {state.index}",
        )
        was_lost, self._is_lost = self._is_lost, False
        if (earlier := self._world.server_state) and not was_lost:
            # The disk may be one write ahead: the one that was under way at the crash.
            differing = [
                n for n, table in state.tables.items() if _differ(table, earlier.tables[n])
            ]
            self._world.require(
                state.index > earlier.index or not differing,
                "nothing acknowledged is lost",
                f"{differing} changed across the restart",
            )
        self._world.server_state = state
        self._remember_groups(state, state.allocations)

    def delivered(self, host, message):
        if isinstance(message, Resume | Hello):
            self._world.outcomes[f"a node sent {type(message).__name__}"] += 1
        if type(message) is Hello and not (host.record and host.record.status == "ready"):
            self._hellos.setdefault(host.name, message)

    def committed(self, state, commit):
        self.acknowledged(commit.index)
        self._world.log_commit(state, commit)
        for _, node in commit.of(state.nodes):
            if node and node.status == "ready" and (hello := self._hellos.pop(node.name, None)):
                dead = (each for each in hello.reports if each.client_status == "failed")
                self._dead_on_return.update(each.id for each in dead)
        changes = [(old, new) for old, new in commit.of(state.allocations) if new]
        self._remember_groups(state, (new for _, new in changes))
        for node_id in {new.node_id for _, new in changes if new.is_live}:
            self._check_node(state, state.nodes[node_id])
        before = {new.id: old for old, new in changes}
        for old, new in changes:
            if old:
                self._check_change(old, new)
            if old and old.returning and not new.returning and not new.silent_since:
                self._check_reconnection(state, old, before)
        for old, new in commit.of(state.allocations):
            if not new and not commit.is_restore:
                self._check_collection(state, old)
        for old, new in commit.of(state.deployments):
            if new and not old:
                self._check_new_deployment(state, new)
        services.check_commit(self._world, state, commit)
        batch.check_commit(self._world, state, commit)
        if "workflows" in self._world.features:
            workflows.check_commit(self._world, state, commit)

    def _remember_groups(self, state, allocations):
        for each in allocations:
            self._world.groups[each.id] = state.job_of(each).group(each.task_group)

    def _check_node(self, state, node):
        live = [each for each in state.allocations_on_node[node.id] if each.is_live]
        groups = [self._world.groups[each.id] for each in live]
        cpu = sum(lifecycles.peak_usage(each, "cpu") for each in groups)
        memory = sum(lifecycles.peak_usage(each, "memory_mb") for each in groups)
        self._world.require(
            cpu <= node.usable_cpu and memory <= node.usable_memory_mb,
            "no node is overcommitted",
            f"{node.name} holds {cpu} MHz and {memory} MB",
        )
        ports = Counter(
            port.value for each in live for port in each.allocated_resources.shared.ports
        )
        self._world.require(
            max(ports.values(), default=0) <= 1, "no port is doubled", f"{node.name} holds {ports}"
        )

    def _check_collection(self, state, allocation):
        node = state.nodes.get(allocation.node_id)
        left = [name for name, task in allocation.task_states.items() if task.state != "dead"]
        self._world.require(
            not (left and node and node.status == "ready"),
            "collection waits for the last task",
            f"{left} of {short(allocation.id)}",
        )

    def _check_new_deployment(self, state, deployment):
        is_revert = any(
            (each.job_create_index, each.job_version + 1)
            == (deployment.job_create_index, deployment.job_version)
            and " - rolling back" in each.status_description
            for each in state.deployments_of_job[deployment.job_key]
        )
        waits = any(each.awaits_promotion for each in deployment.task_groups.values())
        rule = "an automatic revert needs no promotion"
        self._world.require(not (is_revert and waits), rule, deployment.job_id)

    def _check_change(self, old, new):
        revived = old.has_ended and new.client_status != old.client_status
        wanted_again = new.is_wanted and not old.is_wanted
        self._world.require(not (revived or wanted_again), "what has ended stays so", short(new.id))
        if old.client_status == "lost" and old.silent_since and not new.silent_since:
            self._world.outcomes["it returned too late, and was stopped"] += 1

    def _check_reconnection(self, state, original, before):
        """Judge the scheduler's choice between a reconnected allocation and its replacements.

        `before` has each allocation of this commit as it was, or None for a new one.
        """
        require, name = self._world.require, short(original.id)
        chain = [before.get(each.id, each) for each in _successors(state, original)]
        replacements = [each for each in chain if each and each.is_live]
        left = [each for each in (original, *replacements) if state.allocations[each.id].is_live]
        self._world.outcomes[_outcome(original, replacements, left)] += 1
        if original.has_ended or state.allocations[original.id].desired_status == "evict":
            return  # there was no choice to make, or another job preempted the original first
        require(len(left) <= 1, "one pass leaves one copy", f"{len(left)} in the chain of {name}")
        if left == [original]:
            displaced = [each for each in replacements if each.client_status == "running"]
            dead = original.id in self._dead_on_return
            require(not (dead and displaced), "a dead copy never displaces a live one", name)
        elif left and original.client_status == "running":
            status = left[0].client_status
            require(status == "running", "a running copy wins", f"{name} lost to a {status} one")


def _differ(table, other):
    return len(table) != len(other) or any(other.get(table.key_of(each)) != each for each in table)


def _successors(state, original):
    found, ids = [], {original.id}
    for each in sorted(state.allocations_of_job[original.job_key], key=lambda a: a.create_index):
        if each.previous_allocation in ids:
            found.append(each)
            ids.add(each.id)
    return found


def _outcome(original, replacements, left):
    if original.has_ended:
        return "the original had ended"
    if not left:
        return "no copy was still wanted where it ran"
    if not replacements:
        return "the original had no replacement, and carried on"
    winner = "the original" if left == [original] else "a replacement"
    if len(replacements) > 1:
        return f"{winner} won, with several replacements"
    return f"{winner} won, with the replacement {replacements[0].client_status}"
