"""A cache of the JSON of recently read jobs. Tools poll jobs, which are large and seldom change."""

from collections import OrderedDict

import msgspec

from steppe.model.job import Job

CACHE_BYTES = 16 * 2**20


class JobJsonCache:
    """Keyed by `id(job)`, which is safe: a record is immutable, and the entry keeps it alive."""

    def __init__(self) -> None:
        self._cached: OrderedDict[int, tuple[Job, msgspec.Raw]] = OrderedDict()
        self._bytes = 0

    def of(self, job: Job) -> msgspec.Raw:
        if cached := self._cached.get(id(job)):
            return cached[1]
        text = msgspec.Raw(msgspec.json.encode(job))
        self._cached[id(job)] = job, text
        self._bytes += len(text)
        while self._bytes > CACHE_BYTES:
            _, (_, oldest) = self._cached.popitem(last=False)
            self._bytes -= len(oldest)
        return text
