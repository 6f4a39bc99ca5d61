"""The JSON of jobs that were read lately. Tools poll jobs, which are large and seldom change."""

from collections import OrderedDict

import msgspec

from steppe.model.job import Job

CACHE_BYTES = 16 * 2**20


class JobTexts:
    """By identity: a record never changes, and while it is held here no other has its `id`."""

    def __init__(self) -> None:
        self._kept: OrderedDict[int, tuple[Job, msgspec.Raw]] = OrderedDict()
        self._bytes = 0

    def of(self, job: Job) -> msgspec.Raw:
        if kept := self._kept.get(id(job)):
            return kept[1]
        text = msgspec.Raw(msgspec.json.encode(job))
        self._kept[id(job)] = job, text
        self._bytes += len(text)
        while self._bytes > CACHE_BYTES:
            _, (_, oldest) = self._kept.popitem(last=False)
            self._bytes -= len(oldest)
        return text
