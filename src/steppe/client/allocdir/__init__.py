"""Allocations' directories, and access to them that a task cannot redirect."""
