"""Owns task processes, their logs and their exit codes, and outlives the agent.

The agent starts one small launcher, which forks keepers: one for many tasks, and one for each
command. A keeper of tasks needs neither of them afterwards: all that a later agent must know is in
each launch's directory.

Only the standard library is used, and little of it: a small process is quick to fork.
"""
