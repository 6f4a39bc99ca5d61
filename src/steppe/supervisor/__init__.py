"""Runs task processes, writes their logs and records their exit codes. It outlives the agent.

The agent starts one small launcher process, which forks shims: one for many tasks, and one for each
`alloc exec` command. A shim of tasks then needs neither the agent nor the launcher, since all that
a later agent must know is in each launch's directory. `ps` shows it as `steppe-keeper`.

Only the standard library is used, and little of it: a small process is quick to fork.
"""
