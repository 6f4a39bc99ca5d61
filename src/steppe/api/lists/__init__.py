"""Sorting, paging and encoding long lists without blocking the event loop."""
