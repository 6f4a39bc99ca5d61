"""Registrations through updates, restarts and partitions."""

from asyncio import sleep

from steppe.model.discovery import healthy
from steppe.server.scheduling import deployments
from steppe.server.workloads import jobs
from tests.server.scenario import scenario
from tests.simulation.network import DOWN, UP


def service(tag="live"):
    return f"""service {{
      name        = "web"
      provider    = "nomad"
      tags        = ["{tag}"]
      canary_tags = ["canary"]
    }}
    """


def instances(cluster):
    return sorted(cluster.state.registrations, key=lambda each: (each.create_index, each.id))


def identities(cluster):
    return [(each.id, each.create_index) for each in instances(cluster)]


def host_of(cluster, instance):
    return next(each for each in cluster.nodes if each.record.id == instance.node_id)


@scenario
async def test_an_instance_keeps_its_identity_through_updates_and_promotion(cluster):
    update = "update { canary = 1 }\n"
    await cluster.run("web", group=service() + update)
    await sleep(30)
    (first,) = identities(cluster)
    await cluster.run("web", group=service("renamed") + update)
    await sleep(30)
    assert (identities(cluster), instances(cluster)[0].tags) == ([first], ("renamed",))

    await cluster.run("web", group=service() + update, cpu=20)
    await sleep(30)
    _, canary = identities(cluster)
    assert instances(cluster)[1].tags == ("canary",)
    await cluster.do(deployments.promote, cluster.deployment("web").id)
    await sleep(30)
    assert (identities(cluster), instances(cluster)[0].tags) == ([canary], ("live",))


@scenario
async def test_restarts_of_the_agents_write_nothing(cluster):
    await cluster.run("web", group=service())
    await sleep(30)
    (before,) = instances(cluster)
    node = host_of(cluster, before)
    node.crash()
    await cluster.restart_server(after=2)
    node.start()
    await sleep(60)
    assert instances(cluster) == [before]


@scenario
async def test_a_silent_nodes_instance_is_the_last_resort(cluster):
    patient = 'disconnect {\n lost_after = "1h"\n reconcile = "keep_original"\n }\n'
    await cluster.run("web", group=service() + patient)
    await sleep(30)
    (original,) = identities(cluster)
    link = host_of(cluster, instances(cluster)[0]).link
    link.cuts = UP, DOWN
    await sleep(180)
    silent, replacement = instances(cluster)
    assert (silent.health, replacement.health) == ("unknown", "passing")
    assert (healthy([silent, replacement]), healthy([silent])) == ([replacement], [silent])

    link.heal()
    await sleep(60)
    assert (identities(cluster), instances(cluster)[0].health) == ([original], "passing")


@scenario
async def test_a_lost_allocation_has_no_instance(cluster):
    await cluster.run("web", group=service())
    await sleep(30)
    link = host_of(cluster, instances(cluster)[0]).link
    link.cuts = UP, DOWN
    await sleep(180)
    link.heal()
    await sleep(60)
    (running,) = cluster.allocations("web", "running")
    assert cluster.allocations("web", "lost")
    assert [each.alloc_id for each in instances(cluster)] == [running.id]


@scenario
async def test_the_commit_that_stops_an_allocation_withdraws_its_instance(cluster):
    await cluster.run("web", group=service() + 'shutdown_delay = "1m"')
    await sleep(30)
    seen, state = set(), cluster.state
    cluster.server.server.store.record(
        lambda _: seen.add((cluster.allocations("web")[0].is_live, len(state.registrations)))
    )
    await cluster.do(jobs.deregister, ("default", "web"))
    await sleep(30)
    assert cluster.allocations("web", "running")
    assert seen == {(True, 1), (False, 0)}
