"""A cache of the JSON of recently read jobs. Tools poll jobs, which are large and seldom change."""

import msgspec

from steppe.base.caches import SizedCache
from steppe.model.job import Job, JobKey

CACHE_BYTES = 32 * 2**20


class JobJsonCache:
    """Holds one version of each job: the one that was last read."""

    def __init__(self) -> None:
        self._cache: SizedCache[JobKey, tuple[Job, msgspec.Raw]] = SizedCache(CACHE_BYTES)

    def of(self, job: Job) -> msgspec.Raw:
        if (cached := self._cache.get(key := job.key)) and cached[0] is job:
            return cached[1]
        text = msgspec.Raw(msgspec.json.encode(job))
        self._cache.put(key, (job, text), 2 * len(text))  # it may be the job's last holder
        return text
