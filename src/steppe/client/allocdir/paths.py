"""From a path as a task sees it to the same place within its allocation's directory."""

from pathlib import PurePosixPath

from steppe.drivers.driver import TaskDirectories


def within_allocation(path: str, host: TaskDirectories, seen: TaskDirectories) -> str | None:
    """None for an absolute path elsewhere. The result may still lead out by `..` or a link."""
    given, root = PurePosixPath(path), host.shared.parent
    from_root = "/" / given if seen.is_root else given
    places = {
        root: root,
        seen.shared: host.shared,
        seen.local: host.local,
        seen.secrets: host.secrets,
    }
    for as_seen, on_host in places.items():
        if from_root.is_relative_to(as_seen):
            return str(on_host.relative_to(root) / from_root.relative_to(as_seen))
    return None if given.is_absolute() else f"{host.task.name}/{path}"
