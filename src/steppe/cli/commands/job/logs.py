"""`job logs`: the output of all of a job's copies or runs, each line with its source."""

import threading
import time
from collections.abc import Iterable, Iterator

from steppe.cli.flags import api_command, argument, option, switch
from steppe.cli.http.client import ApiClient, ApiError, Document, route
from steppe.cli.http.lookup import JobHandle, find_job_or_runs
from steppe.cli.show.output import cell, echo_err, short_id, write_bytes
from steppe.model.errors import SteppeError

_STREAMS = "stdout", "stderr"
_LONGEST_LINE = 1 << 20  # a longer one is broken
_LOOK_SECONDS = 0.5
_NOT_FOUND = 404


@api_command()
@argument("job")
@switch("f", "Keep printing, also of new copies, until the job has ended.", to="follow")
@option("group", "Only this group.")
@option("task", "Only this task.")
def logs(client: ApiClient, job: str, follow: bool, group: str | None, task: str | None) -> int:
    """Print the output of all of a job's copies or runs, also of those that were collected."""
    printer = _LogPrinter(find_job_or_runs(client, job), group, task)
    if follow:
        printer.follow()
    else:
        for source, name in printer.new_tasks():
            for stream in _STREAMS:
                printer.copy(source, name, stream, follow=False)
    return int(printer.has_missed)


class _LogPrinter:
    def __init__(self, job: JobHandle, group: str | None, task: str | None) -> None:
        self._job, self._group, self._task = job, group, task
        self._seen: set[str] = set()
        self._writing = threading.Lock()
        self.has_missed = False

    def new_tasks(self) -> Iterator[tuple[Document, str]]:
        for source in self._job.client.get_with_retry(self._job.path("log-sources"), echo_err).body:
            group = source["Name"].removeprefix(f"{source['JobID']}.").rpartition("[")[0]
            if source["AllocID"] not in self._seen and self._group in (None, group):
                self._seen.add(source["AllocID"])
                yield from ((source, e) for e in source["Tasks"] if self._task in (None, e))

    def follow(self) -> None:
        threads: list[threading.Thread] = []
        while True:
            job = self._job.client.get_if_present(self._job.path())
            for source, task in self.new_tasks():
                for stream in _STREAMS:
                    if source["IsOver"]:
                        self.copy(source, task, stream, follow=False)
                    else:
                        arguments = source, task, stream, True
                        threads.append(
                            threading.Thread(None, self.copy, args=arguments, daemon=True)
                        )
                        threads[-1].start()
            threads = [each for each in threads if each.is_alive()]
            if not threads and (not job or job["Status"] == "dead"):
                return
            time.sleep(_LOOK_SECONDS)

    def copy(self, source: Document, task: str, stream: str, follow: bool) -> None:
        name = source["Name"].removeprefix(self._job.id)[1:]
        label = cell(f"{name} {short_id(source['AllocID'])} {task}")
        path = route("job", source["JobID"], "log-stream")
        query = {"alloc": source["AllocID"], "task": task, "type": stream, "follow": follow}
        while True:
            try:
                for lines in _whole_lines(self._job.client.stream(path, **query)):
                    with self._writing:
                        text = b"".join(f"{label} | ".encode() + each + b"\n" for each in lines)
                        write_bytes(text, error=stream == "stderr")
                return
            except SteppeError as error:
                if not (isinstance(error, ApiError) and error.status == _NOT_FOUND):
                    self.has_missed = True
                    echo_err(f"Cannot read the {stream} of {label}: {error}")
                    return
                if not query["follow"]:
                    return
            time.sleep(_LOOK_SECONDS)  # its node may not have heard of it yet
            query["follow"] = not self._is_over(source)

    def _is_over(self, source: Document) -> bool:
        now = self._job.client.get_if_present(route("job", source["JobID"], "log-sources")) or ()
        return all(each["IsOver"] for each in now if each["AllocID"] == source["AllocID"])


def _whole_lines(chunks: Iterable[bytes]) -> Iterator[list[bytes]]:
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        if len(rest) > _LONGEST_LINE:
            lines, rest = [*lines, rest], b""
        yield lines
    if rest:
        yield [rest]
