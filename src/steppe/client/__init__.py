"""The node: it runs the allocations that the servers assign to it."""
