"""Runs blocking calls in parallel threads."""

import queue
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def in_parallel(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Call `work` on each item. Returns results in order of completion, or raises the first error.

    Unlike an executor's, these threads do not hold up the exit after an error or Ctrl-C.
    """
    outcomes: queue.SimpleQueue[tuple[R] | Exception] = queue.SimpleQueue()

    def run(item: T) -> None:
        try:
            outcomes.put((work(item),))
        except Exception as error:
            outcomes.put(error)

    for item in items:
        threading.Thread(target=run, args=(item,), daemon=True).start()
    results: list[R] = []
    for _ in items:
        outcome = outcomes.get()
        if isinstance(outcome, Exception):
            raise outcome
        results += outcome
    return results
