"""The limit on open files. An agent needs a few for each task; its tasks keep the usual limit."""

import resource

# Programs that use select(), or close every possible descriptor, rely on a low one.
FOR_TASKS = resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def raise_own_limit() -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
