"""The limit on open files. An agent needs a few for each task; tasks keep its original limit."""

import resource

# Tasks need a low limit if they use select(), or close every possible descriptor.
FOR_TASKS = resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def raise_own_limit() -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
