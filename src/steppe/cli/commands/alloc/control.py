"""`alloc signal`, `alloc restart` and `alloc stop`."""

from steppe.cli.commands.alloc.target import task_of
from steppe.cli.flags import api_command, argument, combine, option, switch
from steppe.cli.http.client import ApiClient, route
from steppe.cli.http.lookup import ALLOCATION, find
from steppe.cli.invocation import UsageError
from steppe.cli.monitor import EvalMonitor, monitor_flags

_task_parameters = combine(
    argument("allocation"),
    argument("task_argument", required=False, metavar="[TASK]"),
    option("task", "Only this task."),
    switch("verbose", "Has no effect.", hidden=True, ignored=True),
)


@api_command()
@_task_parameters
@option("s", "The signal; SIGKILL if not given.", to="name", default="SIGKILL", metavar="SIGNAL")
def signal(
    client: ApiClient, allocation: str, task_argument: str | None, task: str | None, name: str
) -> None:
    found, task = find(client, ALLOCATION, allocation), task or task_argument
    request = {"Task": task_of(found, task) if task else "", "Signal": name}
    client.put(route("client", "allocation", found["ID"], "signal"), request)


@api_command()
@_task_parameters
@switch("all-tasks", "Also the tasks that have finished, such as prestart tasks.")
def restart(
    client: ApiClient, allocation: str, task_argument: str | None, task: str | None, all_tasks: bool
) -> None:
    if (task := task or task_argument) and all_tasks:
        raise UsageError("Give either a task or -all-tasks.")
    found = find(client, ALLOCATION, allocation)
    request = {"TaskName": task_of(found, task) if task else "", "AllTasks": all_tasks}
    client.put(route("client", "allocation", found["ID"], "restart"), request)


@api_command()
@argument("allocation")
@switch("no-shutdown-delay", "Skip each shutdown_delay.")
@monitor_flags
def stop(client: ApiClient, allocation: str, no_shutdown_delay: bool, monitor: EvalMonitor) -> int:
    path = route("allocation", find(client, ALLOCATION, allocation)["ID"], "stop")
    answer = client.put(path, no_shutdown_delay=no_shutdown_delay, reschedule=True)
    return monitor.follow(client, answer["EvalID"])
