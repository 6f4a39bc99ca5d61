"""Counting in a dictionary that drops a key when its count reaches zero."""

from steppe.state.table import K


def add_count(counts: dict[K, int], key: K, by: int) -> None:
    if count := counts.get(key, 0) + by:
        counts[key] = count
    else:
        counts.pop(key, None)
