"""Concurrent writers, and what must be true of everything that they were told."""

import contextlib
import http.client
import itertools
import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from random import Random

from tests.acceptance.server_group import UNKNOWN, put_variable

_PATIENCE_SECONDS = 2  # short, so that a frozen server holds up few requests
_PAUSE_SECONDS = 0.05
_NO_ANSWER = OSError, http.client.HTTPException


class Writers:
    """Some write variables of their own. The others race to add one to a counter."""

    def __init__(self, servers, seed):
        self._servers, self._seed = list(servers), seed
        self._stopping = threading.Event()
        self.made = {}  # by path, the index of each acknowledged write
        self.refused = set()  # paths of which a server said that nothing was written
        self.swaps = []  # for each that succeeded: the index that it replaced, and its own
        self.doubtful_swaps = []
        self.old_reads = []
        self._start = put_variable(self._servers[0], "counter", 0)[1]["ModifyIndex"]

    @contextlib.contextmanager
    def working(self):
        steps = [self._write, self._write, self._swap, self._swap, self._swap]
        with ThreadPoolExecutor(len(steps)) as pool:
            running = [pool.submit(self._repeat, *each) for each in enumerate(steps)]
            try:
                yield
            finally:
                self._stopping.set()
        for each in running:
            each.result()

    def check(self, server):
        stored = {each["Path"]: each["ModifyIndex"] for each in server.api.get("/v1/vars")}
        assert not self.made.items() - stored.items(), "acknowledged writes were lost"
        assert not self.refused & stored.keys(), "refused writes were made"
        assert not self.old_reads, "reads were older than an acknowledged write"
        assert not _repeated(old for old, _ in self.swaps), "a check-and-set succeeded twice"
        indexes = [*self.made.values(), *(new for _, new in self.swaps)]
        assert not _repeated(indexes), "two leaders committed at one index"
        count = int(server.api.get("/v1/var/counter")["Items"]["value"])
        assert 0 <= count - len(self.swaps) <= len(self.doubtful_swaps)

    def _repeat(self, number, step):
        rng = Random(f"{self._seed} {number}")
        for turn in itertools.count():
            if self._stopping.wait(_PAUSE_SECONDS):
                return
            with contextlib.suppress(*_NO_ANSWER):
                step(rng, f"w{number}/{turn}")

    def _write(self, rng, path):
        # With `cas`, a write that was sent twice would meet itself.
        status, answer = put_variable(rng.choice(self._servers), path, 1, 0, _PATIENCE_SECONDS)
        assert status in (200, 503), answer
        if status == 200:
            self.made[path] = answer["ModifyIndex"]
        elif UNKNOWN not in answer:
            self.refused.add(path)

    def _swap(self, rng, path):
        reader, writer = rng.choices(self._servers, k=2)
        acknowledged = max((new for _, new in self.swaps), default=self._start)
        status, _, data = reader.api.raw("GET", "/v1/var/counter", timeout=_PATIENCE_SECONDS)
        assert status in (200, 503), data
        if status != 200:
            return
        counter = json.loads(data)
        index, value = counter["ModifyIndex"], int(counter["Items"]["value"])
        if index < acknowledged:
            self.old_reads.append((reader.name, index, acknowledged))
        self.doubtful_swaps.append(path)
        status, answer = put_variable(writer, "counter", value + 1, index, _PATIENCE_SECONDS)
        assert status in (200, 409, 503), answer
        if status == 200:
            self.swaps.append((index, answer["ModifyIndex"]))
        if status != 503 or UNKNOWN not in answer:
            self.doubtful_swaps.remove(path)


def _repeated(values):
    return [value for value, count in Counter(values).items() if count > 1]
