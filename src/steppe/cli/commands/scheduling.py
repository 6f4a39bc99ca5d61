"""The `operator scheduler` commands."""

from typing import Any

from steppe.cli.flags import api_command, combine, option, output_flags, switch
from steppe.cli.http.client import ApiClient
from steppe.cli.show.output import Printer, echo, pairs
from steppe.cli.values import Choice, Integer
from steppe.model.errors import Conflict

_PATH = "/operator/scheduler/configuration"
_SWITCHES = {  # flag: field, help
    "memory-oversubscription": ("MemoryOversubscriptionEnabled", "Let tasks use memory_max."),
    "reject-job-registration": ("RejectJobRegistration", "Refuse new and changed jobs."),
    "pause-eval-broker": ("PauseEvalBroker", "Stop scheduling for now."),
}
_PREEMPTORS = {
    kind: f"{kind}SchedulerEnabled" for kind in ["System", "Service", "Batch", "SysBatch"]
}


@api_command()
@output_flags
def get_config(client: ApiClient, printer: Printer) -> None:
    answer = client.get(_PATH)
    if printer.emit(answer):
        return
    config = answer["SchedulerConfig"]
    preemption = {
        f"Preemption {kind} Scheduler": config["PreemptionConfig"][field]
        for kind, field in _PREEMPTORS.items()
    }
    settings = {
        "Scheduler Algorithm": config["SchedulerAlgorithm"],
        "Memory Oversubscription": config["MemoryOversubscriptionEnabled"],
        "Reject Job Registration": config["RejectJobRegistration"],
        "Pause Eval Broker": config["PauseEvalBroker"],
    }
    echo(pairs(settings | preemption | {"Modify Index": config["ModifyIndex"]}))


@api_command()
@option("check-index", "Only if the settings are at this index.", type=Integer())
@option(
    "scheduler-algorithm",
    "Fill nodes one by one, or evenly.",
    to="SchedulerAlgorithm",
    type=Choice(["binpack", "spread"]),
)
@combine(
    *(switch(flag, help, to=field, default=None) for flag, (field, help) in _SWITCHES.items()),
    *(
        switch(
            f"preempt-{kind.lower()}-scheduler",
            f"Let {kind.lower()} jobs evict others.",
            to=field,
            default=None,
        )
        for kind, field in _PREEMPTORS.items()
    ),
)
def set_config(client: ApiClient, check_index: int | None, **flags: Any) -> None:
    """Change the scheduler's settings. Turn one off with =false. The others stay as they are."""
    config = client.get(_PATH)["SchedulerConfig"]
    for part in (config, config["PreemptionConfig"]):
        part |= {field: flags[field] for field in part if flags.get(field) is not None}
    index = check_index or config["ModifyIndex"]
    if not client.put(_PATH, config, cas=index)["Updated"]:
        raise Conflict(f"the scheduler's settings are no longer at index {index}: read them again")
    echo("Scheduler configuration updated!")
