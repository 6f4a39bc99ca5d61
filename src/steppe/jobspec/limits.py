"""Every limit on a job. Each is far above what real jobs need. `hcl.limits` has those on text."""

MAX_GROUPS = 1000
MAX_TASKS_PER_GROUP = 1000
MAX_DEPENDENCIES = 5000
# The counts of all groups together. Nomad has the same limit.
MAX_TOTAL_COUNT = 50_000
# The count of a sysbatch group, which runs that many on every node.
MAX_COUNT_PER_NODE = 100
# Characters in the name of a job, group or service.
MAX_NAME_LENGTH = 512
# A task's name becomes part of file names, which hold 255 bytes.
MAX_TASK_NAME_BYTES = 200

# These apply to a job that is submitted. One that is already stored still runs, and can be scaled.
# Of one group, together with those of its job, its tasks and their devices.
MAX_CONSTRAINTS = 500
MAX_AFFINITIES = 100
MAX_SPREADS = 20
MAX_PORTS = 5000
MAX_DEVICES = 100
MAX_VOLUMES = 100
MAX_SPREAD_TARGETS = 1000
MAX_DATACENTERS = 256
# Characters in the attribute or the value of a constraint, an affinity or a spread.
MAX_RULE_LENGTH = 8192

MAX_CRON_LINES = 100
MAX_CRON_LENGTH = 256
MAX_VERSION_LENGTH = 256
MAX_PATTERNS = 100
MAX_PATTERN_LENGTH = 2048
MAX_PATTERN_MEMORY = 256 << 10
# Of all a job's regular expressions together. Compiling takes time that grows with both.
MAX_PATTERN_CHARACTERS = 4096
MAX_PATTERN_INSTRUCTIONS = 30_000

# In one JSON document. An object counts as several values, since it costs as much to check.
MAX_VALUES = 1_000_000
VALUES_PER_OBJECT = 20
MAX_DEPTH = 100

# Problems or warnings in one answer.
MAX_REPORTED = 50


class StricterError(ValueError):
    """Raised by a parser for text that Nomad accepts and Steppe does not."""
