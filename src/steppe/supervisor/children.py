"""A keeper's children. As a subreaper, it also becomes the parent of every orphan below it."""

import _thread
import contextlib
import os
import select
import signal
from collections.abc import Iterator

from steppe.supervisor import libc, processes
from steppe.supervisor.processes import Process


class Watch:
    """One thread's interest in one child at a time."""

    def __init__(self, mark: str) -> None:
        self.mark = mark
        self.since = processes.identify(_thread.get_native_id()).born
        self.bell = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)  # readable once it has ended
        self.pid = 0
        self.is_settled = False  # until then, any child that ends may turn out to be the one
        self.ended: dict[int, int] = {}

    @property
    def status(self) -> int | None:
        """As `wait` gives it."""
        return self.ended.get(self.pid)

    def wait(self, seconds: float) -> int | None:
        poll = select.poll()
        poll.register(self.bell, select.POLLIN)
        poll.poll(seconds * 1000)
        return self.status


class Children:
    """The main thread collects them all, and tells the threads that watch."""

    def __init__(self) -> None:
        libc.adopt_orphans()
        self._watches: set[Watch] = set()
        self._turn = _thread.allocate_lock()
        self.bell, self._ringer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)  # readable: time to reap
        signal.set_wakeup_fd(self._ringer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def ring(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._ringer, b"+")

    def reap(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self.bell, 4096)
        with self._turn:
            self._collect()

    @contextlib.contextmanager
    def watch(self, mark: str) -> Iterator[Watch]:
        """For a child yet to be started. Whatever it leaves behind is killed on the way out."""
        watch = Watch(mark)
        with self._turn:
            self._watches.add(watch)
        try:
            yield watch
        finally:
            with self._turn:
                self._watches.remove(watch)
            os.close(watch.bell)
            processes.kill_all(lambda: self._left_by(watch))

    def follow(self, watch: Watch, pid: int, *, for_good: bool = True) -> None:
        """The child may have ended already."""
        with self._turn:
            with contextlib.suppress(BlockingIOError):
                os.eventfd_read(watch.bell)
            watch.pid, watch.is_settled = pid, for_good
            if watch.status is not None:
                os.eventfd_write(watch.bell, 1)

    def _collect(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = ended
                for watch in self._watches:
                    if watch.pid == pid or not watch.is_settled:
                        watch.ended.setdefault(pid, status)
                    if watch.pid == pid:
                        os.eventfd_write(watch.bell, 1)

    def _left_by(self, watch: Watch) -> list[Process]:
        """Orphans with its mark, those that no other child is old enough to have left, and theirs.

        Nothing is reaped meanwhile, so one that forks and exits still shows that there is more.
        """
        with self._turn:
            self._collect()
            followed = {other.pid for other in self._watches}
            eldest = min((other.since for other in self._watches), default=float("inf"))
            orphans = [each for each in processes.own_children() if each.pid not in followed]
            left = [o for o in orphans if o.born < eldest or processes.has_mark(o, watch.mark)]
        return [*left, *processes.descendants(left)] if left else []
