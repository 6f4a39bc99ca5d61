"""`event stream`."""

from steppe.cli.flags import COUNT, api_command, option, shows
from steppe.cli.http.client import Client
from steppe.cli.show.output import View, cell, print_json, say, short


@api_command()
@option("topic", "Only this topic, or one key of it.", multiple=True, metavar="TOPIC[:KEY]")
@option("index", "Begin with the events at this index.", type=COUNT)
@shows
def stream(client: Client, topic: tuple[str, ...], index: int | None, view: View) -> None:
    """Print events as they happen, one to a line.

    The topics are Job, Allocation, Evaluation, Deployment, Node and NodePool.
    """
    for batch in client.stream_json("/event/stream", topic=topic, index=index):
        for event in batch.get("Events") or ():
            if view.as_json:
                print_json(event, indent=None)
            elif not view.emit(event):
                is_named = event["Topic"] in ("Job", "NodePool")
                record = next(iter(event["Payload"].values()))
                status = record.get("ClientStatus") or record.get("Status")
                key = short(event["Key"], view.verbose or is_named)
                facts = (event["Index"], event["Type"], key, record.get("JobID"), status)
                say("  ".join(cell(fact) for fact in facts if fact))
