"""The scheduler: reconciles a job with its allocations, then places the missing ones.

It is pure, and `schedule.py` is its entry point. A *copy* is one allocation of a task group. A
*slot* is a position that a copy fills, such as `web.api[2]`.
"""
