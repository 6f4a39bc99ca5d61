"""The `alloc` commands."""
