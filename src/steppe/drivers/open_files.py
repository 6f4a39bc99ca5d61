"""The limit on open files. An agent needs a few for each task; tasks keep its original limit."""

import resource

from steppe.supervisor import descriptor_table

# Tasks need a low limit if they use select(), or close every possible descriptor.
FOR_TASKS = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
_RESERVED = 16_384  # 8 bytes each


def raise_own_limit() -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    descriptor_table.reserve(_RESERVED)
