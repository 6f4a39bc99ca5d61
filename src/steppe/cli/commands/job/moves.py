"""`job rebalance` and `job redeploy`."""

from steppe.cli.flags import api_command, argument, switch
from steppe.cli.http.client import ApiClient
from steppe.cli.http.lookup import find_job
from steppe.cli.monitor import EvalMonitor, monitor_flags
from steppe.cli.show.output import cell, confirm, echo, short_id, table


@api_command()
@argument("job")
@switch("yes", "Make the moves without asking.")
def rebalance(client: ApiClient, job: str, yes: bool) -> None:
    """Show the fewest moves that restore a job's spread and affinities, and make them.

    They are made in turn, as the job's "migrate" block allows.
    """
    found = find_job(client, job)
    plan = found.put("rebalance") if yes else found.fetch("rebalance")
    for name in plan["FixedGroups"] or ():
        echo(f'Group "{cell(name)}" stays with its data')
    if not (moves := plan["Moves"]):
        echo(f'No move would place job "{found.id}" much better')
        return
    rows = (
        [short_id(each["AllocID"], False), each["Name"], each["FromNodeName"], each["ToNodeName"]]
        for each in moves
    )
    echo(table("Alloc ID|Name|From|To", rows))
    if not yes:
        if not confirm("Make these moves?"):
            echo("Nothing was moved")
            return
        found.put("rebalance", Moves=moves)
    echo(f'\nThe moves have begun. "steppe job status {found.id}" shows them.')


@api_command()
@argument("job")
@monitor_flags
def redeploy(client: ApiClient, job: str, monitor: EvalMonitor) -> int:
    """Replace every allocation by the job's "update" block, and pull its images again."""
    found = find_job(client, job)
    return monitor.follow(found.client, found.put("redeploy")["EvalID"])
